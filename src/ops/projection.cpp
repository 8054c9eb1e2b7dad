#include "ops/projection.h"

#include "core/error.h"
#include "core/hash.h"
#include "ops/builder.h"

namespace shardtune {
namespace ops {

int64_t Projections::out_features() const {
  int64_t total = 0;
  for (const Projection& part : parts) total += part.layout.rows;
  return total;
}

int64_t Projections::thin_width() const {
  int64_t total = 0;
  for (const Projection& part : parts) total += shardtune::thin_width(part.lora_rank);
  return total;
}

std::vector<WeightId> Projections::ids(std::initializer_list<WeightId Projection::*> fields) const {
  std::vector<WeightId> found;
  for (const Projection& part : parts) {
    for (const auto field : fields) {
      if (part.*field != kNoWeight) found.push_back(part.*field);
    }
  }
  return found;
}

std::vector<WeightId> Projections::all_weights() const {
  return ids({&Projection::weight, &Projection::bias, &Projection::lora_a, &Projection::lora_b});
}

std::vector<WeightId> Projections::trained_whole() const {
  std::vector<WeightId> found;
  for (const Projection& part : parts) {
    if (part.trained_whole) found.insert(found.end(), {part.weight, part.bias});
  }
  return found;
}

ValueType Projections::thin_type(ValueType rows, int64_t width) {
  return {
      .axis = rows.axis, .cols = width, .rows_per_item = rows.rows_per_item, .contiguous = true};
}

int64_t Projections::workspace_bytes(int64_t rows, const Sizing& sizing, bool backward) const {
  const PackedLayout& first = parts.front().layout;
  const bool is_ready =
      is_ready_to_multiply(parts.size(), thin_width(), first, sizing.target.dtype);
  return linear_workspace_bytes(
      sizing.target, {rows, first.cols, out_features(), thin_width(), is_ready, uses_fp8(sizing)},
      backward);
}

std::vector<LinearPart> Projections::resolve_adapters(const Context& context,
                                                      Matrix dropout_keys) const {
  std::vector<LinearPart> resolved;
  resolved.reserve(parts.size());
  for (const Projection& part : parts) {
    const Dropout dropout{context.training() ? part.lora_dropout : 0, part.dropout_key,
                          dropout_keys.as<uint32_t>()};
    resolved.push_back({.weight = {part.layout},
                        .adapter = {part.lora_rank, part.lora_scale, context.floats(part.lora_a),
                                    context.floats(part.lora_b), context.gradient(part.lora_a),
                                    context.gradient(part.lora_b), dropout}});
  }
  return resolved;
}

std::vector<LinearPart> Projections::resolve(const Context& context, Matrix dropout_keys) const {
  std::vector<LinearPart> resolved = resolve_adapters(context, dropout_keys);
  for (size_t index = 0; index < parts.size(); ++index) {
    resolved[index].weight = context.weight(parts[index].weight);
    resolved[index].bias = context.floats(parts[index].bias);
  }
  return resolved;
}

void Projections::backward_whole(Context& context, Matrix x, Matrix dy) const {
  int64_t first = 0;
  for (const Projection& part : parts) {
    if (part.trained_whole) {
      context.backend().linear_weight_backward(x, dy.column_range(first, part.layout.rows),
                                               context.gradient(part.weight),
                                               context.gradient(part.bias));
    }
    first += part.layout.rows;
  }
}

}  // namespace ops

ops::Projection Scope::Builder::projection(const Module& module, const std::string& stored_as,
                                           const std::string& bias_name, bool may_be_new,
                                           int block) {
  const Treatment treatment = treat(module);
  const int64_t out = module.out_features;
  const int64_t in = module.in_features;
  const bool whole = treatment.trained_whole;
  const bool is_dense = whole || treatment.layout.format == Format::Dense;

  ops::Projection part{.layout = is_dense ? dense(out, in, whole) : treatment.layout,
                       .trained_whole = whole,
                       .has_twin = has_reference};
  ST_ASSERT(part.layout.rows == out && part.layout.cols == in);
  part.weight = declare({.name = module.path + ".weight",
                         .source = stored_as + ".weight",
                         .shape = module.transposed ? std::vector{in, out} : std::vector{out, in},
                         .transposed = module.transposed,
                         .layout = part.layout,
                         .trainable = whole,
                         .may_be_new = may_be_new},
                        block);
  if (!bias_name.empty())
    part.bias = declare(vector_weight(bias_name, WeightRole::Bias, out, whole, may_be_new), block);
  if (!treatment.adapter) return part;

  const AdapterSpec& adapter = *treatment.adapter;
  part.lora_rank = adapter.rank;
  part.lora_scale = adapter.scale;
  part.lora_dropout = adapter.dropout;
  part.dropout_key = static_cast<uint32_t>(hash_text(module.path));
  part.lora_a = declare(adapter.down, block);
  part.lora_b = declare(adapter.up, block);
  return part;
}

}  // namespace shardtune
