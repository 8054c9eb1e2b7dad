// Which experts each token goes to, and with what weight.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"

namespace shardtune::cpu {
namespace {

void choose(const float* logits, const Routes& routes, int32_t* chosen) {
  uint64_t last = UINT64_MAX;
  for (int64_t j = 0; j < routes.choices; ++j) {
    uint64_t best = 0;
    for (int64_t expert = 0; expert < routes.experts; ++expert) {
      const uint64_t own = preference(std::bit_cast<uint32_t>(logits[expert]), expert);
      if (own < last) best = std::max(best, own);
    }
    chosen[j] = expert_with(best);
    last = best;
  }
}

void sort_by_expert(const Routes& routes) {
  const int32_t* chosen = routes.expert_of_choice();
  int32_t* offsets = routes.offsets();
  std::fill_n(offsets, routes.experts + 1, 0);
  for (int64_t choice = 0; choice < routes.rows(); ++choice) ++offsets[chosen[choice]];
  std::partial_sum(offsets, offsets + routes.experts + 1, offsets);
  // Filling each expert's rows from their end leaves its offset at their start.
  for (int64_t choice = routes.rows() - 1; choice >= 0; --choice) {
    const int32_t row = --offsets[chosen[choice]];
    routes.row_of_choice()[choice] = row;
    routes.token_of_row()[row] = static_cast<int32_t>(choice / routes.choices);
  }
}

void write_softmax(const WeighArgs& args, int64_t token, float* out) {
  const int64_t experts = args.routes.experts;
  for (int64_t expert = 0; expert < experts; ++expert)
    out[expert] = args.is_in_softmax(token, expert) ? view(args.logits)[token][expert] : -INFINITY;
  scale_and_add(out, 1 / exponentiate(out, largest(out, experts), experts), nullptr, out, experts);
}

}  // namespace

void CpuKernels::route(Matrix logits, const Routes& routes) {
  parallel_for(routes.tokens, routes.choices * routes.experts, [&](int64_t token) {
    choose(view(logits)[token], routes, routes.expert_of_choice() + token * routes.choices);
  });
  sort_by_expert(routes);
}

void CpuKernels::weigh_experts(const WeighArgs& args) {
  const Routes& routes = args.routes;
  parallel_for(routes.tokens, routes.choices * routes.experts, [&](int64_t token) {
    float* weights = view(args.weights)[token];
    write_softmax(args, token, weights);
    for (int64_t expert = 0; expert < routes.experts; ++expert) {
      const float kept = args.kind == Weighing::Counts ? 1 : weights[expert];
      weights[expert] = args.is_kept(token, expert) ? kept : 0;
    }
  });
}

void CpuKernels::weigh_experts_backward(const WeighArgs& args, Matrix d_logits) {
  const Routes& routes = args.routes;
  parallel_for(routes.tokens, routes.choices * routes.experts, [&](int64_t token) {
    const auto incoming = [&](int64_t expert) {
      return args.is_kept(token, expert) ? view(args.weights)[token][expert] : 0;
    };
    float* out = view(d_logits)[token];
    write_softmax(args, token, out);
    float mean = 0;
    for (int64_t expert = 0; expert < routes.experts; ++expert)
      mean += out[expert] * incoming(expert);
    for (int64_t expert = 0; expert < routes.experts; ++expert)
      out[expert] *= incoming(expert) - mean;
  });
}

void CpuKernels::balance_loss(const BalanceArgs& args) {
  const View counts = view(args.counts);
  for (int64_t segment = 0; segment < counts.rows; ++segment) {
    const float factor = args.factors[segment];
    *args.loss_sum += factor * dot(counts[segment], view(args.shares)[segment], counts.cols);
    scale_and_add(counts[segment], factor * args.state->gradient_seed(), nullptr,
                  view(args.d_shares)[segment], counts.cols);
  }
}

}  // namespace shardtune::cpu
