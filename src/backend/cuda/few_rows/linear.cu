#include "backend/cuda/few_rows/problem.cuh"

namespace shardtune::cuda {
namespace {

using few_rows::Problem;

Problem problem_of(const LinearArgs& args) {
  Problem problem{.x = args.in, .addend = args.addend, .out = args.out};
  int first_col = 0;
  for (const LinearPart& part : args.parts) {
    ST_ASSERT(!part.adapter.dropout.active() && first_col % kVector == 0);
    const auto features = static_cast<int>(part.weight.layout.rows);
    problem.parts[problem.part_count++] = {
        features,  first_col,   problem.share_cols_of_parts, problem.rank_blocks,
        part.bias, part.adapter};
    first_col += features;
    problem.share_cols_of_parts += static_cast<int>(round_up(features, kShareBlockCols));
    problem.rank_blocks += blocks_for(part.adapter.lora_rank, kThinMultiple);
  }
  problem.shares = reinterpret_cast<float*>(args.workspace.data);
  problem.share_stride =
      static_cast<int>(share_stride(args.out.cols, problem.rank_blocks * kThinMultiple));
  return problem;
}

}  // namespace

void multiply_few_rows(Stream stream, const LinearArgs& args) {
  ST_ASSERT(starts_on_vectors(args.in) && starts_on_vectors(args.out) &&
            starts_on_vectors(args.addend) && !args.fp8);
  if (args.in.rows == 0) return;
  const auto kind_of = [](const LinearPart& part) {
    const Format format = part.weight.layout.format;
    return format == Format::Fp4 ? Format::Nf4 : format;
  };
  // Neighbours of one kind go together.
  for (int64_t first = 0, col = 0; first < std::ssize(args.parts);) {
    const Format kind = kind_of(args.parts[first]);
    int64_t end = first;
    int64_t cols = 0;
    for (; end < std::ssize(args.parts) && kind_of(args.parts[end]) == kind; ++end)
      cols += args.parts[end].weight.layout.rows;
    LinearArgs some = args;
    some.parts = args.parts.subspan(first, end - first);
    some.addend = args.addend.column_range(col, cols);
    some.out = args.out.column_range(col, cols);
    Problem problem = problem_of(some);
    few_rows::multiply(stream, problem, some.parts, args.workspace.bytes);
    few_rows::add_up(stream, problem);
    first = end;
    col += cols;
  }
}

}  // namespace shardtune::cuda
