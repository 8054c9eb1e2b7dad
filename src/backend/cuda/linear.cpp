// A linear layer in either direction: unpack, then one product.

#include <algorithm>

#include "backend/cuda/matmul.h"

namespace shardtune::cuda {

void linear(Multiplier& multiplier, Stream stream, const LinearArgs& args, bool backward) {
  const DType dtype = args.in.dtype;
  const PackedMatrix& first = args.parts.front().weight;
  const int64_t thin_cols = args.thin ? args.thin.cols : 0;
  const LinearShape shape{
      .rows = args.in.rows,
      .in_features = first.layout.cols,
      .out_features = backward ? args.in.cols : args.out.cols,
      .thin_width = thin_cols,
      .ready_to_multiply = is_ready_to_multiply(args.parts.size(), thin_cols, first.layout, dtype),
      .fp8 = args.fp8};
  if (args.decoding) {
    const auto has_runs = [&](const LinearPart& part) {
      return is_made_of_runs(part.weight.layout, dtype);
    };
    if (shape.rows <= kFewRows && !shape.ready_to_multiply &&
        std::ranges::all_of(args.parts, has_runs))
      return multiply_few_rows(stream, args);
    if (args.thin) lora_down(stream, args.in, args.parts, args.thin);
  }
  Carver carver(args.workspace);
  const LinearScratch scratch = carve_linear(carver, dtype, shape, backward);
  if (args.fp8) measure_weights(stream, args.parts, scratch.weight_max, backward);
  unpack_for_product(stream, args, scratch, backward);

  Product product{.a = args.in,
                  .b = scratch.weights,
                  .transpose_b = args.fp8 || !backward,
                  .out = args.out,
                  .addend = backward ? with_masked_lora(stream, args) : args.addend};
  product.a.cols = round_up(args.in.cols, kDenseRowMultiple) + thin_cols;
  product.out.cols = round_up(args.out.cols, kDenseRowMultiple);
  if (!scratch.weights) {
    product.b = {const_cast<std::byte*>(first.data), dtype,
                 round_up(first.layout.rows, kDenseRowMultiple), first.layout.cols,
                 first.layout.cols};
  }
  for (const LinearPart& part : args.parts) {
    if (part.bias != nullptr) product.bias = scratch.bias;
  }
  if (args.fp8) {
    quantize_input(stream, args, scratch);
    product.a = scratch.in;
    product.row_scales = scratch.in_scales;
    product.col_scales = scratch.weight_scales;
  }
  multiplier.multiply(stream, product);
}

}  // namespace shardtune::cuda
