// A linear layer in either direction: unpack what is not kept unpacked, then one product.

#include "backend/cuda/matmul.h"

namespace shardtune::cuda {
namespace {

void unpack(Stream stream, const UnpackArgs& args, const UnpackedLinear& unpacked, Pieces pieces,
            Matrix in, Matrix thin) {
  if (args.fp8) measure_weights(stream, args, pieces, unpacked.maxima);
  unpack_for_product(stream, args, unpacked, pieces, in, thin);
}

}  // namespace

void unpack_linear(Stream stream, DType dtype, const UnpackArgs& args) {
  LinearShape shape = shape_of(args.parts, dtype, args.fp8);
  shape.is_unpacked = true;
  Carver carver(args.unpacked);
  unpack(stream, args, carve_unpacked(carver, dtype, shape, args.backward), Pieces::Frozen,
         {.dtype = dtype}, {});
}

void linear(Multiplier& multiplier, Stream stream, const LinearArgs& args, bool backward) {
  const DType dtype = args.in_scales != nullptr ? args.out.dtype : args.in.dtype;
  LinearShape shape = shape_of(args.parts, dtype, args.fp8);
  shape.rows = args.in.rows;
  shape.is_unpacked = args.unpacked.data != nullptr;
  if (args.decoding) {
    if (shape.rows <= kFewRows && !shape.ready_to_multiply && are_made_of_runs(args.parts, dtype))
      return multiply_few_rows(stream, args);
    if (args.thin) lora_down(stream, args.in, args.parts, args.thin);
  }
  Carver carver(args.workspace);
  Carver kept(args.unpacked);
  const UnpackedLinear unpacked =
      carve_unpacked(shape.is_unpacked ? kept : carver, dtype, shape, backward);
  unpack(stream, {args.parts, backward, args.fp8}, unpacked,
         shape.is_unpacked ? Pieces::Changing : Pieces::All,
         args.fp8 ? Matrix{.dtype = dtype} : args.in, args.thin);

  Product product{.a = args.in,
                  .b = unpacked.weights,
                  .transpose_b = args.fp8 || !backward,
                  .out = args.out,
                  .addend = backward ? with_masked_lora(stream, args) : args.addend};
  product.a.cols = round_up(args.in.cols, kDenseRowMultiple) + shape.thin_width;
  product.out.cols = round_up(args.out.cols, kDenseRowMultiple);
  if (!unpacked.weights) {
    const PackedMatrix& first = args.parts.front().weight;
    product.b = {const_cast<std::byte*>(first.data), dtype,
                 round_up(first.layout.rows, kDenseRowMultiple), first.layout.cols,
                 first.layout.cols};
  }
  for (const LinearPart& part : args.parts) {
    if (part.bias != nullptr) product.bias = unpacked.bias;
  }
  if (args.fp8) {
    Fp8Rows rounded{args.in, args.in_scales};
    if (args.in_scales == nullptr) {
      rounded = carve_rounded(carver, shape, backward);
      round_input(stream, args.in, args.thin, unpacked.maxima, rounded);
    } else if (args.thin) {
      append_thin(stream, rounded, args.thin, unpacked.maxima);
    }
    product.a = rounded.values.column_range(0, product.a.cols);
    product.row_scales = rounded.scales;
    product.col_scales = unpacked.weight_scales;
  }
  multiplier.multiply(stream, product);
}

}  // namespace shardtune::cuda
