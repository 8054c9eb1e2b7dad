#pragma once
// The ops of a layer with a state. In decoding, each keeps what it needs between runs.

#include "graph/op.h"
#include "ops/head_split.h"

namespace shardtune::ops {

// With a width of 1 it only scales columns.
class Convolve final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kPositions, kHistory, kHistoryRows };

  Convolve(WeightId taps, int64_t width, bool is_backward = false)
      : taps_(taps), width_(width), is_backward_(is_backward) {}
  WeightId taps() const { return taps_; }
  int64_t width() const { return width_; }

  std::string_view name() const override { return width_ > 1 ? "convolution" : "rows"; }
  std::vector<WeightId> weights() const override { return {taps_}; }
  bool is_cheap() const override { return true; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  WeightId taps_;
  int64_t width_;
  bool is_backward_;
};

class DeltaRule final : public Op {
 public:
  // The backward node has kDOut, and a gradient for each of the first five.
  enum InputSlot : uint8_t { kQ, kK, kV, kA, kB, kOffsets, kPositions, kSlots, kDOut };
  enum OutputSlot : uint8_t { kOut, kStates };

  DeltaRule(const DeltaShape& shape, WeightId rate_logs, WeightId step_biases)
      : shape_(shape), rate_logs_(rate_logs), step_biases_(step_biases) {}
  const DeltaShape& shape() const { return shape_; }
  // The same rule on one member's heads.
  DeltaRule on(const HeadSplit& split) const;

  std::string_view name() const override { return "delta rule"; }
  std::vector<WeightId> weights() const override { return {rate_logs_, step_biases_}; }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override;
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  DeltaShape shape_;
  WeightId rate_logs_;
  WeightId step_biases_;
  HeadSplit split_;
};

}  // namespace shardtune::ops
