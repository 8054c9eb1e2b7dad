// A linear of experts, with LoRA. Both directions have one form, with the factors swapped:
//   forward   thin   = s x A^T      y  = x W^T + thin B^T      B^T's gradient += thin^T dy
//   backward  d_thin = s dy B       dx = dy W + d_thin A       A's gradient += d_thin^T x

#include "core/error.h"
#include "core/hash.h"
#include "graph/differentiate.h"
#include "ops/builder.h"
#include "ops/routing.h"

namespace shardtune {
namespace {

// The side of a linear that a matrix lies on. A has the width of one, and B that of the other.
enum class Side : uint8_t { In, Out };

Side other(Side side) { return side == Side::In ? Side::Out : Side::In; }

struct ExpertSpec {
  Routing routing;
  bool from_tokens = false;
  int64_t in_features = 0;
  int64_t out_features = 0;
  std::vector<WeightId> matrices;  // by expert, then by part
  WeightId bias = kNoWeight;
  WeightId lora_a = kNoWeight;
  WeightId lora_b = kNoWeight;
  int64_t lora_rank = 0;
  float lora_scale = 0;
  Dropout dropout;
};

// `side` is that of its wide input.
class ExpertOp : public ops::RoutedOp {
 public:
  enum InputSlot : uint8_t { kWide, kRoutes, kThin, kAddend, kKeys, kDropped };

  ExpertOp(std::shared_ptr<const ExpertSpec> spec, Side side)
      : RoutedOp(spec->routing), spec_(std::move(spec)), side_(side) {}

 protected:
  const ExpertSpec& spec() const { return *spec_; }
  Side side() const { return side_; }
  template <typename T>
  std::shared_ptr<const Op> sibling(Side side, auto... more) const {
    return std::make_shared<T>(spec_, side, more...);
  }

  int64_t width(Side side) const {
    return side == Side::In ? spec_->in_features : spec_->out_features;
  }
  bool is_by_token() const { return spec_->from_tokens == (side_ == Side::In); }
  Routes routes(const Context& context) const { return routes_in(context.input(kRoutes)); }
  ExpertRows wide(const Context& context) const { return {context.input(kWide), is_by_token()}; }
  int64_t routed_rows(const Sizing& sizing) const {
    return sizing.limits.tokens * spec_->routing.choices;
  }

  WeightId factor_id(Side side) const { return side == Side::In ? spec_->lora_a : spec_->lora_b; }
  // PEFT's A has each expert's ranks together, and its B each rank's experts.
  ExpertFactor factor_at(const float* data, Side side) const {
    const int64_t cols = width(side);
    const int64_t rank = data != nullptr ? spec_->lora_rank : 0;
    if (side == Side::In) return {const_cast<float*>(data), rank, cols, rank * cols, cols};
    return {const_cast<float*>(data), rank, cols, cols, spec_->routing.experts * cols};
  }

 private:
  std::shared_ptr<const ExpertSpec> spec_;
  Side side_;
};

class ExpertThin final : public ExpertOp {
 public:
  using ExpertOp::ExpertOp;
  std::string_view name() const override { return "lora"; }
  int64_t workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                          const Sizing& sizing) const override {
    return expert_workspace_bytes(sizing.target, {routed_rows(sizing), spec().routing.experts,
                                                  spec().lora_rank, width(side())});
  }
  void run(Context& context) const override {
    context.backend().expert_lora_down(routes(context), wide(context),
                                       factor_at(context.floats(factor_id(side())), side()),
                                       spec().lora_scale, context.output(0), context.workspace());
  }
};

class ExpertFactorGradient final : public ExpertOp {
 public:
  using ExpertOp::ExpertOp;
  std::string_view name() const override { return "lora"; }
  std::vector<WeightId> trains() const override { return {factor_id(side())}; }
  void run(Context& context) const override {
    context.backend().expert_lora_gradient(routes(context), context.input(kThin), wide(context),
                                           factor_at(context.gradient(factor_id(side())), side()));
  }
};

// A token's routed rows share its mask.
class ExpertDropout final : public ExpertOp {
 public:
  using ExpertOp::ExpertOp;
  std::string_view name() const override { return "lora"; }
  bool is_cheap() const override { return true; }
  std::vector<int> may_overwrite(int /*output*/) const override { return {kWide}; }
  void run(Context& context) const override {
    const Dropout dropout{context.training() ? spec().dropout.probability : 0,
                          spec().dropout.layer_key, context.input(kKeys).as<uint32_t>()};
    context.backend().drop(context.input(kWide), dropout,
                           is_by_token() ? nullptr : routes(context).token_of_row(),
                           context.output(0));
  }
};

// It never reads kKeys and kDropped, which its backward rule hands on.
class ExpertProduct final : public ExpertOp {
 public:
  ExpertProduct(std::shared_ptr<const ExpertSpec> spec, Side side, bool has_weights = true)
      : ExpertOp(std::move(spec), side), has_weights_(has_weights) {}
  std::string_view name() const override { return "experts"; }
  int products(const Node& /*node*/) const override { return has_weights_ ? 1 : 0; }
  int addend_input() const override { return is_by_token() ? -1 : kAddend; }
  std::vector<int> may_overwrite(int /*output*/) const override { return {kAddend}; }

  std::vector<WeightId> weights() const override {
    std::vector<WeightId> ids = spec().matrices;
    ids.insert(ids.end(), {spec().bias, spec().lora_a, spec().lora_b});
    return ids;
  }

  int64_t workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                          const Sizing& sizing) const override {
    return expert_workspace_bytes(
        sizing.target, {routed_rows(sizing), spec().routing.experts, spec().lora_rank,
                        width(other(side())), has_weights_ ? width(side()) : 0, !is_by_token()});
  }

  void run(Context& context) const override {
    const std::vector<WeightId>& matrices = spec().matrices;
    std::vector<PackedMatrix> parts(has_weights_ ? matrices.size() / spec().routing.experts : 0);
    for (size_t part = 0; part < parts.size(); ++part) parts[part] = context.weight(matrices[part]);
    const Side result = other(side());
    const Matrix thin = context.input(kThin);
    const ExpertLinearArgs args{
        routes(context),
        parts,
        side() == Side::Out,
        side() == Side::In ? context.floats(spec().bias) : nullptr,
        wide(context),
        thin,
        factor_at(thin ? context.floats(factor_id(result)) : nullptr, result),
        context.input(kAddend),
        context.output(0),
        context.workspace()};
    ST_ASSERT(parts.empty() ||
              context.weight(matrices.back()).data ==
                  parts.back().data + (spec().routing.experts - 1) * args.expert_bytes());
    if (context.sizing().fp8) context.note("fp8: the experts' products stay in 16 bits");
    context.backend().expert_linear(args);
  }

  void backward(Backward& rule) const override {
    const Value routes = rule.input(kRoutes);
    const Value dy = rule.output_gradient(0);
    const Value keys = rule.input(kKeys);
    Value d_thin;
    if (const Value thin = rule.input(kThin)) {
      d_thin = rule.new_gradient(kThin);
      rule.emit(sibling<ExpertThin>(Side::Out), {dy, routes}, {d_thin});
      rule.emit(sibling<ExpertFactorGradient>(Side::Out), {dy, routes, thin}, {});
      rule.emit(sibling<ExpertFactorGradient>(Side::In),
                {rule.input(keys ? kDropped : kWide), routes, d_thin}, {});
    }
    if (keys) {
      const Value unmasked = rule.new_gradient(kWide);
      const Value masked = rule.new_gradient(kWide);
      rule.emit(sibling<ExpertProduct>(Side::Out, false), {dy, routes, d_thin, {}}, {unmasked});
      rule.emit(sibling<ExpertDropout>(Side::In), {unmasked, routes, {}, {}, keys}, {masked});
      rule.give(kWide, masked);
    }
    const Value dx = rule.new_gradient(kWide);
    rule.emit(sibling<ExpertProduct>(Side::Out), {dy, routes, keys ? Value{} : d_thin, {}}, {dx});
    rule.give(kWide, dx);
  }

 private:
  bool has_weights_;
};

// Each expert's parts in turn. The kernels count on their lying so in memory too.
std::vector<Weight> matrices_of(const Module& module, const std::string& scope,
                                const StoredExperts& stored, const PackedLayout& layout,
                                int64_t choices) {
  const int64_t in = module.in_features;
  const int64_t out = module.out_features;
  std::vector<Weight> all;
  for (int64_t index = 0; index < module.experts * module.parts; ++index) {
    const int64_t expert = index / module.parts;
    const int64_t part = index % module.parts;
    Weight& weight =
        all.emplace_back(Weight{.transposed = stored.transposed,
                                .layout = layout,
                                .of_expert = ExpertPart{module.path, expert, part * layout.rows,
                                                        static_cast<double>(choices) /
                                                            static_cast<double>(module.experts)}});
    if (stored.fused.empty()) {
      weight.name = weight.source =
          fmt::format("{}.{}.weight", scope, stored.one_by_one(expert, part));
      weight.shape = {layout.rows, in};
    } else {
      weight.name = fmt::format("{}[{}]", module.stored_as, index);
      weight.source = module.stored_as;
      weight.shape = {module.experts, stored.transposed ? in : out, stored.transposed ? out : in};
      weight.slab = {index, module.slab.count};
    }
  }
  return all;
}

}  // namespace

Value Scope::expert_linear(std::string_view name, Value x, const Routing& routing,
                           int64_t out_features, const StoredExperts& stored,
                           bool from_tokens) const {
  const bool is_fused = !stored.fused.empty();
  const Module module{.path = path_of(name),
                      .kind = ModuleKind::Experts,
                      .out_features = out_features,
                      .in_features = width(x),
                      .quantizable = true,
                      .is_parameter = true,
                      .stored_as = path_of(is_fused ? stored.fused : stored.one_by_one(0, 0)),
                      .experts = routing.experts,
                      .parts = stored.parts,
                      .slab = {0, is_fused ? routing.experts * stored.parts : 0}};
  const Treatment treatment = builder_->treat(module);
  const auto spec =
      std::make_shared<ExpertSpec>(ExpertSpec{routing, from_tokens, width(x), out_features});
  for (const Weight& weight : matrices_of(module, path_, stored, treatment.layout, routing.choices))
    spec->matrices.push_back(builder_->declare(weight, block_));
  if (!stored.bias.empty())
    spec->bias =
        builder_->declare_floats(path_of(stored.bias), {routing.experts, out_features}, block_);

  const auto rows = [&](bool is_routed, int64_t cols) {
    return ValueType{.cols = cols,
                     .dtype = builder_->graph.dtype,
                     .rows_per_item = is_routed ? routing.choices : 1};
  };
  Value thin;
  Value keys;
  Value dropped;
  if (const std::optional<AdapterSpec>& adapter = treatment.adapter) {
    spec->lora_a = builder_->declare(adapter->down, block_);
    spec->lora_b = builder_->declare(adapter->up, block_);
    spec->lora_rank = adapter->rank;
    spec->lora_scale = adapter->scale;
    spec->dropout = {adapter->dropout, static_cast<uint32_t>(hash_text(module.path))};
    if (spec->dropout.active()) {
      keys = builder_->dropout_keys(rows(false, 1));
      dropped = builder_->emit(block_, std::make_shared<ExpertDropout>(spec, Side::In),
                               {x, routing.routes, {}, {}, keys}, builder_->graph.like(x));
    }
    thin = builder_->emit(block_, std::make_shared<ExpertThin>(spec, Side::In),
                          {dropped ? dropped : x, routing.routes},
                          rows(true, thin_width(adapter->rank)));
  }
  return builder_->emit(block_, std::make_shared<ExpertProduct>(spec, Side::In),
                        {x, routing.routes, thin, {}, keys, dropped},
                        rows(from_tokens, out_features));
}

Value Scope::to_experts(std::string_view name, Value x, const Routing& routing,
                        int64_t out_features, const StoredExperts& stored) const {
  return expert_linear(name, x, routing, out_features, stored, true);
}

Value Scope::from_experts(std::string_view name, Value x, const Routing& routing,
                          int64_t out_features, const StoredExperts& stored) const {
  return expert_linear(name, x, routing, out_features, stored, false);
}

}  // namespace shardtune
