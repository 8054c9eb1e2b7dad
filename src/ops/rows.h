#pragma once
// Moving rows by index, and scaling them. A negative index stands for a row of zeros.

#include "graph/op.h"

namespace shardtune::ops {

// Its backward rule needs distinct indices.
class PickRows final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kIndices };

  std::string_view name() const override { return "rows"; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;
};

class PlaceRows final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kIndices };

  explicit PlaceRows(bool clear) : clear_(clear) {}
  std::string_view name() const override { return "rows"; }
  void run(Context& context) const override;

 private:
  bool clear_;
};

// The factors are constants.
class ScaleRows final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kFactors };

  std::string_view name() const override { return "rows"; }
  std::vector<int> may_overwrite(int /*output*/) const override { return {kX}; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;
};

}  // namespace shardtune::ops
