#include "ops/segment_sum.h"

#include <algorithm>

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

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

void ops::SegmentSum::run(Context& context) const {
  SegmentSumArgs args{context.input(kIn), context.input(kWeights).as<float>(),
                      context.input(kOffsets).as<int32_t>(), context.output(0)};
  if (!spreads_) return context.backend().segment_sum(args);
  std::swap(args.rows, args.sums);
  context.backend().segment_sum_backward(args);
}

void ops::SegmentSum::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kIn);
  rule.emit(std::make_shared<SegmentSum>(!spreads_),
            {rule.output_gradient(0), rule.input(kWeights), rule.input(kOffsets)}, {dx});
  rule.give(kIn, dx);
}

Value Scope::segment_sum(Value x, Value weights) const {
  Graph& graph = builder_->graph;
  ValueType type = graph.type(x);
  ST_ASSERT(type.axis == Axis::Labels && type.dtype == DType::F32 && type.contiguous);
  type.axis = Axis::Segments;
  const Value offsets = graph.add_input(Axis::Segments, fill_label_offsets, 0, 1, 1);
  return builder_->emit(block_, std::make_shared<ops::SegmentSum>(), {x, weights, offsets}, type);
}

Value Scope::sum_within_segments(Value x) const {
  const Value sums = segment_sum(x);
  Graph& graph = builder_->graph;
  const Value offsets = graph.nodes.back().inputs[ops::SegmentSum::kOffsets];
  const ValueType type = graph.type(x);
  return builder_->emit(block_, std::make_shared<ops::SegmentSum>(true), {sums, {}, offsets}, type);
}

}  // namespace shardtune
