#pragma once
// Moving rows by index, and scaling them. A negative index stands for a row of zeros.

#include "graph/op.h"

namespace shardtune::ops {

class PickRows final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kIndices };
  enum class Indices : uint8_t { Distinct, MayRepeat };

  explicit PickRows(Indices indices = Indices::Distinct) : indices_(indices) {}
  std::string_view name() const override { return "rows"; }
  bool is_cheap() const override { return indices_ == Indices::MayRepeat; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  Indices indices_;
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
