// Products with frozen weights. A packed matrix is unpacked a panel of rows at a time, and the
// panel is multiplied while it is still in the last-level cache.

#include <algorithm>
#include <vector>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/lora.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/workspace.h"
#include "quant/quantize.h"

namespace shardtune::cpu {
namespace {

constexpr int64_t kPanelElements = int64_t{1} << 20;
// Each panel makes a pass over the activations, which a thinner one would not repay.
constexpr int64_t kLeastPanelRows = 512;
constexpr int64_t kRowsPerUnpack = 16;

void unpack_panel(const PackedMatrix& weight, int64_t first_row, View panel) {
  parallel_pieces(panel.rows, kRowsPerUnpack, 2 * panel.cols, [&](int64_t row, int64_t count) {
    unpack_rows(weight, first_row + row, count, panel[row], panel.stride);
  });
}

// The parts with the weights that `unpacked` holds, if it is given: in f32, one below the other.
std::vector<LinearPart> as_unpacked(LinearParts parts, Workspace unpacked) {
  std::vector<LinearPart> result(parts.begin(), parts.end());
  if (unpacked.data == nullptr) return result;
  for (LinearPart& part : result) {
    const PackedLayout& layout = part.weight.layout;
    part.weight = {{.rows = layout.rows, .cols = layout.cols, .dtype = DType::F32}, unpacked.data};
    unpacked.data += layout.rows * layout.cols * size_of(DType::F32);
  }
  return result;
}

// Calls use(first row, those rows as floats) for panels that cover `weight`, in order.
void for_each_panel(const PackedMatrix& weight, Workspace workspace,
                    const std::function<void(int64_t, View)>& use) {
  const PackedLayout& layout = weight.layout;
  if (layout.format == Format::Dense && layout.dtype == DType::F32) {
    use(0, contiguous(reinterpret_cast<const float*>(weight.data), layout.rows, layout.cols));
    return;
  }
  const int64_t most_rows = std::max(kLeastPanelRows, kPanelElements / layout.cols);
  const int64_t step = ceil_div(layout.rows, ceil_div(layout.rows, most_rows));
  ST_ASSERT(workspace.bytes >= step * layout.cols * size_of(DType::F32));
  for (int64_t first = 0; first < layout.rows; first += step) {
    const View panel = contiguous(reinterpret_cast<float*>(workspace.data),
                                  std::min(step, layout.rows - first), layout.cols);
    unpack_panel(weight, first, panel);
    use(first, panel);
  }
}

// Sets `out` to the addend, if there is one. Returns how the first product must be stored.
Store start_from(View addend, View out) {
  if (!addend) return Store::Overwrite;
  if (addend.data != out.data) {
    parallel_for(out.rows, out.cols,
                 [&](int64_t row) { std::copy_n(addend[row], out.cols, out[row]); });
  }
  return Store::Add;
}

}  // namespace

int64_t unpacked_linear_bytes(const LinearShape& shape) {
  return shape.out_features * shape.in_features * size_of(DType::F32);
}

int64_t linear_workspace_bytes(const LinearShape& shape, bool /*backward*/) {
  if (shape.ready_to_multiply || shape.is_unpacked) return 0;
  const int64_t panel = std::max(kLeastPanelRows * shape.in_features, kPanelElements);
  return std::min(panel, shape.out_features * shape.in_features) * size_of(DType::F32);
}

void CpuKernels::unpack_linear(const UnpackArgs& args) {
  ST_ASSERT(!args.fp8);
  auto* to = reinterpret_cast<float*>(args.unpacked.data);
  for (const LinearPart& part : args.parts) {
    const PackedLayout& layout = part.weight.layout;
    unpack_panel(part.weight, 0, contiguous(to, layout.rows, layout.cols));
    to += layout.rows * layout.cols;
  }
}

void CpuKernels::linear(const LinearArgs& args) {
  ST_ASSERT(!args.fp8);
  if (args.decoding && args.thin) lora_down(args.in, args.parts, args.thin);
  const View x = view(args.in);
  const Store store = start_from(view(args.addend), view(args.out));
  for_each_part(as_unpacked(args.parts, args.unpacked), view(args.out), view(args.thin),
                [&](const LinearPart& part, View out, View thin) {
                  for_each_panel(part.weight, args.workspace, [&](int64_t first, View panel) {
                    multiply(plain(x), transposed(panel), store,
                             out.column_range(first, panel.rows));
                  });
                  const View b = contiguous(part.adapter.b, out.cols, thin.cols);
                  multiply(plain(thin), transposed(b), Store::Add, out, part.adapter.scale);
                  if (part.bias == nullptr) return;
                  parallel_for(out.rows, out.cols, [&](int64_t row) {
                    scale_and_add(part.bias, 1, out[row], out[row], out.cols);
                  });
                });
}

void CpuKernels::linear_backward(const LinearArgs& args) {
  ST_ASSERT(!args.fp8);
  const View dx = view(args.out);
  Store store = start_from(view(args.addend), dx);
  for_each_part(as_unpacked(args.parts, args.unpacked), view(args.in), view(args.thin),
                [&](const LinearPart& part, View dy, View d_thin) {
                  for_each_panel(part.weight, args.workspace, [&](int64_t first, View panel) {
                    multiply(plain(dy.column_range(first, panel.rows)), plain(panel), store, dx);
                    store = Store::Add;
                  });
                  if (part.adapter.lora_rank > 0) add_input_grad(part.adapter, d_thin, dx);
                });
}

void CpuKernels::linear_weight_backward(Matrix x, Matrix dy, float* weight_grad, float* bias_grad) {
  const View grad = view(dy);
  multiply(transposed(grad), plain(view(x)), Store::Add, contiguous(weight_grad, dy.cols, x.cols));
  if (bias_grad == nullptr) return;
  for (int64_t row = 0; row < grad.rows; ++row) {
    scale_and_add(grad[row], 1, bias_grad, bias_grad, grad.cols);
  }
}

void CpuKernels::quantize(Matrix values, const PackedLayout& layout, std::byte* packed,
                          Workspace /*workspace*/) {
  shardtune::quantize(values.data, values.dtype, layout, packed);
}

}  // namespace shardtune::cpu
