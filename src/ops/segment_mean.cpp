// The mean of each segment's hidden states, for a classifier that pools them.

#include <algorithm>

#include "backend/carver.h"
#include "graph/differentiate.h"
#include "ops/builder.h"
#include "ops/rows.h"

namespace shardtune {
namespace {

// Sums are taken in f32, so both sides pass through the workspace.
class SegmentMean final : public Op {
 public:
  enum InputSlot : uint8_t { kIn, kShares, kOffsets };  // kIn is x, or the gradient of the means

  SegmentMean(int64_t width, bool is_backward) : width_(width), is_backward_(is_backward) {}
  std::string_view name() const override { return "rows"; }

  int64_t workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                          const Sizing& sizing) const override {
    Carver sizes;
    carve(sizes, sizing.limits);
    return sizes.used();
  }

  void run(Context& context) const override {
    Backend& backend = context.backend();
    Carver carver(context.workspace());
    SegmentSumArgs args = carve(carver, context.bucket());
    args.weights = context.input(kShares).as<float>();
    args.offsets = context.input(kOffsets).as<int32_t>();
    backend.add(context.input(kIn), 1, {}, is_backward_ ? args.sums : args.rows);
    if (is_backward_) {
      backend.segment_sum_backward(args);
    } else {
      backend.segment_sum(args);
    }
    backend.add(is_backward_ ? args.rows : args.sums, 1, {}, context.output(0));
  }

  void backward(Backward& rule) const override {
    const Value dx = rule.new_gradient(kIn);
    rule.emit(std::make_shared<SegmentMean>(width_, true),
              {rule.output_gradient(0), rule.input(kShares), rule.input(kOffsets)}, {dx});
    rule.give(kIn, dx);
  }

 private:
  SegmentSumArgs carve(Carver& carver, const Bucket& sizes) const {
    return {.rows = carver.take_matrix(DType::F32, sizes.tokens, width_, width_),
            .sums = carver.take_matrix(DType::F32, sizes.segments, width_, width_)};
  }

  int64_t width_;
  bool is_backward_;
};

void fill_shares(const MicroBatch& batch, std::span<float> out) {
  const std::vector<int32_t>& offsets = batch.tokens.offsets;
  for (size_t segment = 0; segment + 1 < offsets.size(); ++segment) {
    const int32_t length = offsets[segment + 1] - offsets[segment];
    std::ranges::fill(out.subspan(offsets[segment], length), 1 / static_cast<float>(length));
  }
}

void fill_labelled_segments(const MicroBatch& batch, std::span<int32_t> out) {
  const std::vector<int32_t>& offsets = batch.tokens.offsets;
  std::ranges::transform(batch.label_rows, out.begin(), [&](int32_t row) {
    return static_cast<int32_t>(std::ranges::upper_bound(offsets, row) - offsets.begin() - 1);
  });
}

}  // namespace

Value Scope::labelled_means(Value x) const {
  const Graph& graph = builder_->graph;
  ValueType type = graph.like(x);
  type.axis = Axis::Segments;
  const Value means =
      builder_->emit(block_, std::make_shared<SegmentMean>(width(x), false),
                     {x, row_scale_input(Axis::Tokens, fill_shares), tokens().offsets}, type);
  const Value segments = integer_input(Axis::Labels, fill_labelled_segments, -1);
  return builder_->emit(block_, std::make_shared<ops::PickRows>(), {means, segments},
                        graph.like(segments, width(x)));
}

}  // namespace shardtune
