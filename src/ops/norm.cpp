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

  explicit NormOp(const NormSpec& spec) : spec_(spec) {}
  std::string_view name() const final { return "norm"; }
  std::vector<WeightId> weights() const final { return {spec_.gain, spec_.bias}; }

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
                                    context.input(kAddend), context.output(0));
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
    context.backend().norm(resolve(context), context.input(kX), context.output(0));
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

Value Scope::Builder::norm(const std::string& path, int block, Value x, NormKind kind,
                           int64_t width, float epsilon) {
  ST_ASSERT(graph.type(x).cols % width == 0);
  const bool trained = treat({path, ModuleKind::Norm, width, width}).trained_whole;
  NormSpec spec{kind, width, epsilon,
                declare_vector(path + ".weight", WeightRole::Gain, width, trained, block)};
  if (kind == NormKind::Layer)
    spec.bias = declare_vector(path + ".bias", WeightRole::Bias, width, trained, block);
  return emit(block, std::make_shared<NormForward>(spec), {x}, graph.like(x));
}

Value Scope::rms_norm(std::string_view name, Value x, float epsilon, int64_t head_dim) const {
  return builder_->norm(path_of(name), block_, x, NormKind::Rms, head_dim > 0 ? head_dim : width(x),
                        epsilon);
}

Value Scope::layer_norm(std::string_view name, Value x, float epsilon) const {
  return builder_->norm(path_of(name), block_, x, NormKind::Layer, width(x), epsilon);
}

}  // namespace shardtune
