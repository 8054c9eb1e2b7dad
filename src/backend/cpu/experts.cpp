// Products with experts' weights: for each expert in turn, a plain linear on its own rows.

#include <algorithm>
#include <vector>

#include "backend/carver.h"
#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"
#include "backend/cpu/workspace.h"

namespace shardtune::cpu {
namespace {

// Routed rows of one expert. No two stand for the same token.
struct Run {
  int64_t expert = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// Bounds the workspace, and is enough rows to repay unpacking a weight for them.
constexpr int64_t kLongestRun = 2048;

std::vector<Run> runs_of(const Routes& routes, int64_t expert, int64_t longest) {
  std::vector<Run> runs;
  const int64_t end = routes.offsets()[expert + 1];
  for (int64_t first = routes.offsets()[expert]; first < end; first += longest)
    runs.push_back({expert, first, std::min(longest, end - first)});
  return runs;
}

void for_each_run(const Routes& routes, const std::function<void(Run)>& visit) {
  for (int64_t expert = 0; expert < routes.experts; ++expert)
    std::ranges::for_each(runs_of(routes, expert, kLongestRun), visit);
}

struct Scratch {
  Matrix by_token;  // a run's rows of whichever side is
  Workspace linear;
};

Scratch carve(Carver& carver, const ExpertShape& shape) {
  const int64_t cols = std::max(shape.cols, shape.depth);
  const auto panel_bytes = [](int64_t in, int64_t out) {
    return in == 0 ? 0 : linear_workspace_bytes({.in_features = in, .out_features = out}, false);
  };
  return {carver.take_matrix(DType::F32, std::min(shape.rows, kLongestRun), cols, cols),
          carver.take_bytes(std::max(panel_bytes(shape.depth, shape.cols),
                                     panel_bytes(shape.cols, shape.depth)))};
}

View rows_of(const ExpertFactor& factor, int64_t expert) {
  return {factor.row(expert, 0), factor.lora_rank, factor.cols, factor.rank_stride};
}

// Calls visit(the run, its first column, its rows of those columns), for pieces that cover `wide`.
void for_each_tile(const Routes& routes, const ExpertRows& wide,
                   const std::function<void(Run, int64_t, View)>& visit) {
  const View whole = view(wide.matrix);
  const int64_t work = routes.rows() / routes.experts * whole.cols;
  parallel_for(routes.experts, work, [&](int64_t expert) {
    Tile scratch;
    for (const Run& run : runs_of(routes, expert, Tile::kRows)) {
      for (int64_t column = 0; column < whole.cols; column += Tile::kCols) {
        const View tile = scratch.corner(run.count, std::min(Tile::kCols, whole.cols - column));
        for (int64_t i = 0; i < run.count; ++i)
          std::copy_n(whole[wide.row_for(routes, run.first + i)] + column, tile.cols, tile[i]);
        visit(run, column, tile);
      }
    }
  });
}

void multiply_by_expert(Kernels& kernels, const ExpertLinearArgs& args, int64_t expert, Matrix in,
                        Matrix out, Workspace workspace) {
  if (args.parts.empty()) return clear(view(out));
  std::array<LinearPart, kMostExpertParts> parts;
  const float* bias = args.bias != nullptr ? args.bias + expert * out.cols : nullptr;
  for (size_t i = 0; i < args.parts.size(); ++i) {
    parts.at(i) = {{args.parts[i].layout, args.parts[i].data + expert * args.expert_bytes()}, bias};
    if (bias != nullptr) bias += args.parts[i].layout.rows;
  }
  const LinearArgs product{
      .parts = {parts.data(), args.parts.size()}, .in = in, .out = out, .workspace = workspace};
  args.backward ? kernels.linear_backward(product) : kernels.linear(product);
}

}  // namespace

int64_t expert_workspace_bytes(const ExpertShape& shape) {
  Carver sizes;
  carve(sizes, shape);
  return sizes.used();
}

void CpuKernels::expert_linear(const ExpertLinearArgs& args) {
  Carver carver(args.workspace);
  const Scratch scratch = carve(carver, args.shape());
  const bool sums_rows = !args.in.by_token;
  if (sums_rows) args.addend ? add(args.addend, 1, {}, args.out) : clear(view(args.out));
  for_each_run(args.routes, [&](Run run) {
    const int32_t* tokens = args.routes.token_of_row() + run.first;
    const Matrix staged = scratch.by_token.row_range(0, run.count);
    const Matrix in = sums_rows ? args.in.matrix.row_range(run.first, run.count)
                                : staged.column_range(0, args.shape().depth);
    const Matrix out = sums_rows ? staged.column_range(0, args.out.cols)
                                 : args.out.row_range(run.first, run.count);
    if (!sums_rows) pick_rows(args.in.matrix, tokens, in);
    multiply_by_expert(*this, args, run.expert, in, out, scratch.linear);
    const View thin = view(args.thin).row_range(run.first, run.count);
    multiply(plain(thin.column_range(0, args.factor.lora_rank)),
             plain(rows_of(args.factor, run.expert)), Store::Add, view(out));
    parallel_for(sums_rows ? run.count : 0, out.cols, [&](int64_t i) {
      float* sum = view(args.out)[tokens[i]];
      scale_and_add(view(out)[i], 1, sum, sum, out.cols);
    });
  });
}

void CpuKernels::expert_lora_down(const Routes& routes, const ExpertRows& wide,
                                  const ExpertFactor& factor, float scale, Matrix thin,
                                  Workspace /*workspace*/) {
  clear(view(thin));
  for_each_tile(routes, wide, [&](Run run, int64_t column, View tile) {
    multiply(plain(tile), transposed(rows_of(factor, run.expert).column_range(column, tile.cols)),
             Store::Add,
             view(thin).row_range(run.first, run.count).column_range(0, factor.lora_rank), scale);
  });
}

void CpuKernels::expert_lora_gradient(const Routes& routes, Matrix thin, const ExpertRows& wide,
                                      const ExpertFactor& gradient) {
  for_each_tile(routes, wide, [&](Run run, int64_t column, View tile) {
    const View own = view(thin).row_range(run.first, run.count);
    multiply(transposed(own.column_range(0, gradient.lora_rank)), plain(tile), Store::Add,
             rows_of(gradient, run.expert).column_range(column, tile.cols));
  });
}

}  // namespace shardtune::cpu
