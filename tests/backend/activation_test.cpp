#include <cmath>
#include <numbers>

#include "backend/kernel_test.h"
#include "backend/parts.h"

namespace shardtune::test {
namespace {

double activate(Activation kind, double x) {
  switch (kind) {
    case Activation::Silu:
      return x / (1 + std::exp(-x));
    case Activation::Gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::GeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) /
             2;
    case Activation::Relu:
      return std::max(x, 0.0);
    case Activation::Sigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::Tanh:
      break;
  }
  return std::tanh(x);
}

struct ActivationCase {
  const char* name;
  Activation kind;
  int64_t rows;
  int64_t cols;
  bool gated = false;
  bool in_place = false;
  int64_t lora_rank = 0;
  float dropout = 0;
  double deviation = 2;
  int64_t previous_rank = 0;

  std::vector<std::string> input_names() const {
    if (gated) return {"x", "multiplier"};
    return {"x"};
  }

  // The linears that gave the inputs.
  std::vector<LinearPart> make_previous(Rig& rig, ActivationBackwardArgs& backward) const {
    const int64_t width = std::ssize(input_names()) * kThinMultiple;
    backward.previous_d_thin = rig.blank_of(DType::F32, "previous d_thin", rows, width);
    Grid thin(rows, width);
    std::vector<LinearPart> parts;
    for (const std::string& input : input_names()) {
      const int64_t first = std::ssize(parts) * kThinMultiple;
      LinearPart& part = parts.emplace_back();
      part.weight.layout = {.rows = cols, .cols = 8};
      part.adapter = random_adapter(rig, " of " + input, previous_rank, rows, 8, cols, 0);
      part.adapter.b_grad = rig.accumulator("d:b of " + input, cols, previous_rank, kProduct);
      const Grid own = normal("thin of " + input, rows, previous_rank).rounded_to(DType::F32);
      rig.note("thin of " + input, own);
      thin.set_block(0, first, own);
      thin_output(rig, "d:thin of " + input, backward.previous_d_thin, first, previous_rank);
      rig.note("fixed update of " + input, update_of(rig.inputs(), input));
    }
    backward.previous_thin = rig.weights("previous thin", thin);
    return parts;
  }

  Grid update_of(const Grids& in, const std::string& input) const {
    return adapter_scale(previous_rank) *
           (in.at("thin of " + input) * in.at("b of " + input).transposed());
  }

  // An input holds its adapter's update already, so only a change in that is added.
  Grid value_of(const Grids& in, const std::string& input) const {
    if (!in.contains("fixed update of " + input)) return in.at(input);
    return in.at(input) + update_of(in, input) + (-1 * in.at("fixed update of " + input));
  }

  void launch(Rig& rig) const {
    // As a joined linear leaves them: side by side.
    const Matrix joined = rig.blank("x and multiplier", rows, 2 * cols, 8);
    const Matrix grads = in_place ? joined : rig.blank("gradients", rows, 2 * cols, 16);
    ActivationArgs forward{.kind = kind,
                           .x = rig.randomize("x", joined.column_range(0, cols), deviation),
                           .out = rig.output("y", rig.blank("y", rows, cols, 24))};
    ActivationBackwardArgs backward{.kind = kind,
                                    .x = forward.x,
                                    .d_out = rig.input("d:y", rows, cols),
                                    .dx = rig.output("d:x", grads.column_range(0, cols))};
    if (gated) {
      forward.multiplier = rig.randomize("multiplier", joined.column_range(cols, cols));
      backward.multiplier = forward.multiplier;
      backward.d_multiplier = rig.output("d:multiplier", grads.column_range(cols, cols));
    }

    LinearPart next{.weight = {.layout = {.rows = 8, .cols = cols}}};
    if (lora_rank > 0) {
      next.adapter = random_adapter(rig, "", lora_rank, rows, cols, 8, dropout);
      forward.next = backward.next = &next;
      forward.thin = rig.blank_of(DType::F32, "thin", rows, thin_width(lora_rank));
      thin_output(rig, "thin", forward.thin, 0, lora_rank);
      const Grid d_thin = normal("d:thin", rows, lora_rank).rounded_to(DType::F32);
      Grid padded(rows, thin_width(lora_rank));
      padded.set_block(0, 0, d_thin);
      rig.note("d:thin", d_thin);
      backward.d_thin = rig.weights("padded d:thin", padded);
      next.adapter.a_grad = rig.accumulator("d:a", lora_rank, cols, kProduct);
      // d_out already holds the adapter's share of the gradient, so `thin` must not pass it again.
      rig.note("fixed y", define_y(rig.inputs()));
    }
    const std::vector<LinearPart> previous =
        previous_rank > 0 ? make_previous(rig, backward) : std::vector<LinearPart>();
    backward.previous = previous;
    rig.launch([&] {
      rig.backend().activation(forward);
      rig.backend().activation_backward(backward);
    });
  }

  Grid define_y(const Grids& in) const {
    const Grid x = value_of(in, "x");
    const Grid multiplier = gated ? value_of(in, "multiplier") : Grid(rows, cols, 1);
    return Grid::of(rows, cols, [&](int64_t i, int64_t j) {
      return activate(kind, x(i, j)) * multiplier(i, j);
    });
  }

  Grids define(const Grids& in) const {
    Grids out{{"y", define_y(in)}};
    if (lora_rank > 0) out["thin"] = define_down(in, "", in.at("fixed y"), dropout);
    return out;
  }
};

TEST_P(Kernel, ActivationsAreRightPlainAndGated) {
  using enum Activation;
  check_all<ActivationCase>({
      {"one row", Silu, 1, 8, true},
      {"silu", Silu, 37, 136},
      {"gelu", Gelu, 37, 136},
      {"gelu by tanh", GeluTanh, 37, 136},
      {"relu, in place", Relu, 37, 136, false, true},
      {"tanh", Tanh, 37, 136},
      {"gated sigmoid", Sigmoid, 37, 136, true},
      {"gated gelu", Gelu, 37, 136, true},
      {"gated gelu by tanh, in place", GeluTanh, 37, 136, true, true},
      {"gated relu", Relu, 37, 136, true},
      {"large gated silu, in place", Silu, 301, 1096, true, true},
      {"silu of huge inputs", Silu, 37, 136, true, false, 0, 0, 100},
      {"gelu of huge inputs", Gelu, 37, 136, false, false, 0, 0, 100},
      {"gelu by tanh of huge inputs", GeluTanh, 37, 136, false, false, 0, 0, 100},
  });
}

TEST_P(Kernel, ActivationsFeedTheNextAdapter) {
  using enum Activation;
  check_all<ActivationCase>({
      {"one row", Silu, 1, 64, true, false, 16},
      {"rank 4", Silu, 67, 136, true, false, 4},
      {"rank 8, not gated, in place", Gelu, 67, 136, false, true, 8},
      {"rank 40, in place", GeluTanh, 67, 136, true, true, 40},
      {"rank 64 with dropout", Silu, 131, 328, true, true, 64, 0.1F},
      {"rank 130", Relu, 67, 136, false, false, 130},
      {"dropout", Silu, 131, 328, true, true, 16, 0.25F},
      {"large, in place", Silu, 301, 1096, true, true, 16},
      {"long", Gelu, 2100, 72, false, true, 16, 0.1F},
  });
}

TEST_P(Kernel, ActivationsServeThePreviousAdapters) {
  using enum Activation;
  check_all<ActivationCase>({
      {"one row", Silu, 1, 64, true, false, 16, 0, 2, 16},
      {"rank 5, not gated", Gelu, 67, 136, false, true, 8, 0, 2, 5},
      {"large, with dropout", Silu, 301, 1096, true, true, 16, 0.25F, 2, 16},
      {"long", GeluTanh, 9000, 72, true, true, 4, 0, 2, 8},
  });
}

}  // namespace
}  // namespace shardtune::test
