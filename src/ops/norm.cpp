// RMS and layer norms. The backward pass recomputes the statistics, as it reads x anyway.

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

struct NormSpec {
  NormKind kind = NormKind::Rms;
  int64_t width = 0;
  float epsilon = 0;
  WeightId gain = kNoWeight;
  WeightId bias = kNoWeight;
};

class NormOp : public Op {
 public:
  enum InputSlot : uint8_t { kX, kDY, kAddend };
  enum OutputSlot : uint8_t { kOut, kRounded };

  explicit NormOp(const NormSpec& spec) : spec_(spec) {}
  std::string_view name() const final { return "norm"; }
  std::vector<WeightId> weights() const final { return {spec_.gain, spec_.bias}; }
  int fp8_copy_output(int64_t cols) const final { return cols == spec_.width ? kRounded : -1; }

 protected:
  const NormSpec& spec() const { return spec_; }
  Norm resolve(const Context& context) const {
    return {spec_.kind, spec_.width, spec_.epsilon, context.floats(spec_.gain),
            context.floats(spec_.bias)};
  }

 private:
  NormSpec spec_;
};

class NormBackward final : public NormOp {
 public:
  using NormOp::NormOp;
  int addend_input() const override { return kAddend; }
  std::vector<int> may_overwrite(int /*output*/) const override { return {kDY, kAddend}; }
  void run(Context& context) const override {
    context.backend().norm_backward(resolve(context), context.input(kX), context.input(kDY),
                                    context.input(kAddend), context.output(kOut),
                                    context.fp8_output(kRounded));
  }
};

class NormWeightBackward final : public NormOp {
 public:
  using NormOp::NormOp;
  std::vector<WeightId> trains() const override { return weights(); }
  void run(Context& context) const override {
    context.backend().norm_weight_backward(resolve(context), context.input(kX), context.input(kDY),
                                           context.gradient(spec().gain),
                                           context.gradient(spec().bias));
  }
};

class NormForward final : public NormOp {
 public:
  using NormOp::NormOp;
  bool is_cheap() const override { return true; }
  void run(Context& context) const override {
    context.backend().norm(resolve(context), context.input(kX), context.output(kOut),
                           context.fp8_output(kRounded));
  }
  void backward(Backward& rule) const override {
    const Value x = rule.input(kX);
    const Value dy = rule.output_gradient(0);
    if (rule.is_trainable(spec().gain))
      rule.emit(std::make_shared<NormWeightBackward>(spec()), {x, dy}, {});
    const Value dx = rule.new_gradient(kX);
    rule.emit(std::make_shared<NormBackward>(spec()), {x, dy, {}}, {dx});
    rule.give(kX, dx);
  }
};

}  // namespace

Value Scope::rms_norm(std::string_view name, Value x, float epsilon,
                      const NormOptions& options) const {
  const int64_t size = options.head_dim > 0 ? options.head_dim : width(x);
  ST_ASSERT(width(x) % size == 0);
  const std::string path = path_of(name);
  const bool trained = builder_->treat({path, ModuleKind::Norm, size, size}).trained_whole;
  const auto with_gain = [&](WeightId gain) {
    return builder_->emit(
        block_, std::make_shared<NormForward>(NormSpec{NormKind::Rms, size, epsilon, gain}), {x},
        builder_->graph.like(x));
  };
  Weight gain = vector_weight(path + ".weight", WeightRole::Gain, size, trained);
  const float offset = options.adds_one ? 1 : 0;
  gain.start = [offset](uint64_t /*key*/, int64_t /*index*/) { return 1 - offset; };
  if (!trained) {
    gain.transform = [offset, factor = options.scale](std::vector<float> values) {
      for (float& value : values) value = (value + offset) * factor;
      return values;
    };
    return with_gain(builder_->declare(gain, block_));
  }
  // The optimizer and the adapter hold the stored weight, so the 1 is a term of its own.
  const Value plain = options.adds_one ? normalize(x, epsilon, size, options.scale) : Value{};
  const Value weighted = scale(with_gain(builder_->declare(gain, block_)), options.scale);
  return plain ? add(plain, weighted) : weighted;
}

Value Scope::normalize(Value x, float epsilon, int64_t head_dim, float gain) const {
  const int64_t size = head_dim > 0 ? head_dim : width(x);
  const NormSpec spec{NormKind::Rms, size, epsilon,
                      builder_->declare_constants(std::vector(size, gain), block_)};
  return builder_->emit(block_, std::make_shared<NormForward>(spec), {x}, builder_->graph.like(x));
}

Value Scope::layer_norm(std::string_view name, Value x, float epsilon, bool bias) const {
  const int64_t size = width(x);
  const std::string path = path_of(name);
  const bool trained = builder_->treat({path, ModuleKind::Norm, size, size}).trained_whole;
  const auto declare = [&](const char* suffix, WeightRole role) {
    return builder_->declare(vector_weight(path + suffix, role, size, trained), block_);
  };
  NormSpec spec{NormKind::Layer, size, epsilon, declare(".weight", WeightRole::Gain)};
  if (bias) spec.bias = declare(".bias", WeightRole::Bias);
  return builder_->emit(block_, std::make_shared<NormForward>(spec), {x}, builder_->graph.like(x));
}

}  // namespace shardtune
