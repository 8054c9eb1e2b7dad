#pragma once
// Attention within each segment of a ragged batch.

#include "graph/op.h"
#include "ops/head_split.h"

namespace shardtune::ops {

struct AttentionSpec {
  AttentionShape shape;
  Axis query_axis = Axis::Tokens;
  Axis key_axis = Axis::Tokens;  // Fixed for a decoding cache
  int64_t cache_length = 0;      // the most keys that a segment has there
  WeightId bias = kNoWeight;
  WeightId sinks = kNoWeight;
  HeadSplit split;  // `shape` is that of one member
};

// Forward outputs: out, log sums. Backward outputs: dq, dk, dv.
class Attention final : public Op {
 public:
  enum InputSlot : uint8_t {
    kQ,
    kK,
    kV,
    kQueryOffsets,
    kKeyOffsets,
    kPages,
    // The backward node's further inputs.
    kOut,
    kLogSums,
    kDOut,
  };

  explicit Attention(const AttentionSpec& spec, bool is_backward = false)
      : spec_(spec), is_backward_(is_backward) {}
  const AttentionSpec& spec() const { return spec_; }

  std::string_view name() const override { return "attention"; }
  std::vector<WeightId> weights() const override { return {spec_.bias, spec_.sinks}; }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override;
  void prepare(Context& context) const override;
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  AttentionBounds bounds(const Bucket& bucket, const Bucket& limits) const;
  AttentionArgs resolve(const Context& context) const;

  AttentionSpec spec_;
  bool is_backward_;
};

}  // namespace shardtune::ops
