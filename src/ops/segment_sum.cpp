// Sums what a head gave each label over the labels of each segment.

#include <algorithm>

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

class SegmentSum final : public Op {
 public:
  enum InputSlot : uint8_t { kIn, kWeights, kOffsets };  // kIn is x, or the gradient of the sums

  explicit SegmentSum(bool is_backward) : is_backward_(is_backward) {}
  std::string_view name() const override { return "head and loss"; }

  void run(Context& context) const override {
    SegmentSumArgs args{context.input(kIn), context.input(kWeights).as<float>(),
                        context.input(kOffsets).as<int32_t>(), context.output(0)};
    if (!is_backward_) return context.backend().segment_sum(args);
    std::swap(args.rows, args.sums);
    context.backend().segment_sum_backward(args);
  }

  void backward(Backward& rule) const override {
    const Value dx = rule.new_gradient(kIn);
    rule.emit(std::make_shared<SegmentSum>(true),
              {rule.output_gradient(0), rule.input(kWeights), rule.input(kOffsets)}, {dx});
    rule.give(kIn, dx);
  }

 private:
  bool is_backward_;
};

// Where each segment's labels begin. The segments that pad a bucket have none.
void fill_label_offsets(const MicroBatch& batch, std::span<int32_t> out) {
  const std::vector<int32_t>& rows = batch.label_rows;
  const auto padding =
      std::ranges::transform(batch.tokens.offsets, out.begin(), [&](int32_t row) {
        return static_cast<int32_t>(std::ranges::lower_bound(rows, row) - rows.begin());
      }).out;
  std::fill(padding, out.end(), static_cast<int32_t>(rows.size()));
}

}  // namespace

Value Scope::segment_sum(Value x, Value weights) const {
  Graph& graph = builder_->graph;
  ValueType type = graph.type(x);
  ST_ASSERT(type.axis == Axis::Labels && type.dtype == DType::F32 && type.contiguous);
  type.axis = Axis::Segments;
  const Value offsets = graph.add_input(Axis::Segments, fill_label_offsets, 0, 1, 1);
  return builder_->emit(block_, std::make_shared<SegmentSum>(false), {x, weights, offsets}, type);
}

}  // namespace shardtune
