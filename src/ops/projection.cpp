#include "ops/projection.h"

#include <functional>

#include "core/error.h"
#include "core/hash.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

void measure_rows(Kernels& kernels, const PackedMatrix& matrix, float* norms) {
  kernels.row_norms({matrix}, norms);
}

void copy_rows(const std::vector<int32_t>& ids, Kernels& kernels, const PackedMatrix& table,
               float* values) {
  const PackedLayout& layout = table.layout;
  const Matrix from{const_cast<std::byte*>(table.data), layout.dtype, layout.rows, layout.cols,
                    layout.cols};
  const Matrix to{values, DType::F32, std::ssize(ids), layout.cols, layout.cols};
  for (int64_t row = 0; row < to.rows; ++row)
    kernels.add(from.row_range(ids[row], 1), 1, {}, to.row_range(row, 1));
}

}  // namespace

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

LinearShape Projections::shape(int64_t rows, const Sizing& sizing) const {
  const PackedLayout& first = parts.front().layout;
  const bool is_ready =
      is_ready_to_multiply(parts.size(), thin_width(), first, sizing.target.dtype);
  return {rows,     first.cols,       out_features(), thin_width(),
          is_ready, uses_fp8(sizing), sizing.decoding};
}

int64_t Projections::workspace_bytes(int64_t rows, const Sizing& sizing, bool backward) const {
  return linear_workspace_bytes(sizing.target, shape(rows, sizing), backward);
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
  adapt(part, module, treatment, block);
  return part;
}

void Scope::Builder::adapt(ops::Projection& part, const Module& module, const Treatment& treatment,
                           int block) {
  const auto derived = [&](Weight weight, decltype(Derivation::fill) fill) {
    weight.derivation = {part.weight, std::move(fill)};
    return declare(std::move(weight), block);
  };
  if (const auto& tokens = treatment.tokens) {
    part.token_rows = derived(tokens->rows, std::bind_front(copy_rows, tokens->ids));
    part.token_ids = declare_constants({tokens->ids.begin(), tokens->ids.end()}, block);
  }
  if (!treatment.adapter) return;

  const AdapterSpec& adapter = *treatment.adapter;
  part.lora_rank = adapter.rank;
  part.lora_scale = adapter.scale;
  part.lora_dropout = adapter.dropout;
  part.dropout_key = static_cast<uint32_t>(hash_text(module.path));
  part.lora_a = declare(adapter.down, block);
  part.lora_b = declare(adapter.up, block);
  if (adapter.magnitude) part.magnitude = derived(*adapter.magnitude, measure_rows);
}

}  // namespace shardtune
