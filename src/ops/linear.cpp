#include "ops/linear.h"

#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace ops {
namespace {

class WholeBackward final : public ProjectionOp {
 public:
  enum InputSlot : uint8_t { kX, kDY };

  using ProjectionOp::ProjectionOp;
  std::string_view name() const override { return "linear"; }
  std::vector<WeightId> trains() const override { return projections().trained_whole(); }
  void run(Context& context) const override {
    projections().backward_whole(context, context.input(kX), context.input(kDY));
  }
};

Workspace as_workspace(Matrix row) { return {row.as<std::byte>(), row.cols}; }

void note_unpacking(Context& context, LinearParts parts) {
  const Target& target = context.sizing().target;
  if (target.kind == DeviceKind::Cpu || target.dtype == DType::F32) return;
  if (!are_made_of_runs(parts, target.dtype))
    context.note(
        "decoding: some weights are unpacked for every token, which is several times slower");
}

}  // namespace

void LoraDown::run(Context& context) const {
  context.backend().lora_down(context.input(kIn),
                              projections().resolve_adapters(context, context.input(kKeys)),
                              context.output(0));
}

void LoraUpBackward::run(Context& context) const {
  context.backend().lora_up_backward(context.input(kIn),
                                     projections().resolve_adapters(context, {}),
                                     context.input(kThin), context.output(0));
}

void LoraDownBackward::run(Context& context) const {
  context.backend().lora_down_backward(
      context.input(kIn), projections().resolve_adapters(context, context.input(kKeys)),
      context.input(kThin));
}

int64_t Linear::workspace_bytes(const Graph& graph, const Node& node, const Sizing& sizing) const {
  LinearShape shape = projections().shape(graph.type(node.inputs[kIn]).rows(sizing.limits), sizing);
  shape.is_unpacked = node.has_input(kUnpacked);
  shape.is_rounded = node.has_input(kInScales);
  return linear_workspace_bytes(sizing.target, shape, is_backward_);
}

void Linear::run(Context& context) const {
  const std::vector<LinearPart> parts = projections().resolve(context, context.input(kKeys));
  const bool decoding = context.sizing().decoding;
  if (decoding) note_unpacking(context, parts);
  const LinearArgs args{parts,
                        context.input(kIn),
                        decoding ? context.output(1) : context.input(kThin),
                        context.input(kAddend),
                        context.output(0),
                        projections().uses_fp8(context.sizing()),
                        context.workspace(),
                        decoding,
                        as_workspace(context.input(kUnpacked)),
                        context.input(kInScales).as<float>()};
  if (is_backward_) {
    context.backend().linear_backward(args);
  } else {
    context.backend().linear(args);
  }
}

void Unpack::run(Context& context) const {
  context.backend().unpack_linear({projections().resolve(context, {}), is_backward_,
                                   projections().uses_fp8(context.sizing()),
                                   as_workspace(context.output(0))});
}

void Linear::backward(Backward& rule) const {
  const Value x = rule.input(kIn);
  const Value keys = rule.input(kKeys);
  const Value dy = rule.output_gradient(0);
  Value d_thin;
  if (const Value thin = rule.input(kThin)) {
    d_thin = rule.graph().add_value(rule.graph().type(thin));
    rule.graph().need_spare_cols(dy, projections().thin_width());
    rule.emit(std::make_shared<LoraUpBackward>(projections()), {dy, {}, thin}, {d_thin});
    rule.emit(std::make_shared<LoraDownBackward>(projections()), {x, keys, d_thin}, {});
  }
  if (!projections().trained_whole().empty())
    rule.emit(std::make_shared<WholeBackward>(projections()), {x, dy}, {});
  const Value dx = rule.new_gradient(kIn);
  rule.emit(std::make_shared<Linear>(projections(), true), {dy, keys, d_thin, {}}, {dx});
  rule.give(kIn, dx);
}

}  // namespace ops

Value Scope::linear(std::string_view name, Value x, int64_t out_features,
                    const LinearOptions& options) const {
  const std::string path = path_of(name);
  const Module module{.path = path,
                      .out_features = out_features,
                      .in_features = width(x),
                      .transposed = options.transposed,
                      .quantizable = options.quantizable && !options.is_head,
                      .is_head = options.is_head,
                      .is_router = options.is_router,
                      .is_parameter = options.is_parameter,
                      .stored_as = path_of(options.stored_as.empty() ? name : options.stored_as)};
  const ops::Projection part = builder_->projection(
      module, module.stored_as, options.bias ? path + ".bias" : "", options.is_head, block_);
  const ValueType type = builder_->graph.like(x, out_features);
  const Value keys = part.lora_dropout > 0 ? builder_->dropout_keys(type) : Value{};
  // FP8's rounding would change which experts are chosen, and a lone output is no work to save.
  const bool is_coarse = module.quantizable && !module.is_router && out_features > 1;
  const ops::Projections projections{{part},
                                     block_ != kNoBlock && is_coarse && !part.trained_whole};
  if (part.magnitude != kNoWeight) return decomposed_linear(projections, x, keys);
  return builder_->emit(block_, std::make_shared<ops::Linear>(projections), {x, keys, {}, {}},
                        type);
}

Value Scope::weighted_biases(std::string_view tensor, Value weights, int64_t width) const {
  ops::Projection part{.layout = builder_->dense(width, this->width(weights), false),
                       .has_twin = builder_->has_reference};
  part.weight = builder_->declare({.name = path_of(tensor),
                                   .source = path_of(tensor),
                                   .shape = {part.layout.cols, width},
                                   .transposed = true,
                                   .layout = part.layout},
                                  block_);
  return builder_->emit(block_, std::make_shared<ops::Linear>(ops::Projections{{part}}),
                        {weights, {}, {}, {}}, builder_->graph.like(weights, width));
}

}  // namespace shardtune
