#include "ops/scope.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/hash.h"
#include "core/shape.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

const TokenStream& stream_of(const MicroBatch& batch, Axis axis) {
  return axis == Axis::SourceTokens ? batch.source : batch.tokens;
}

template <typename T>
FillIntegers copy_of(Axis axis, std::vector<T> TokenStream::*field) {
  return [=](const MicroBatch& batch, std::span<int32_t> out) {
    std::ranges::copy(stream_of(batch, axis).*field, out.begin());
  };
}

}  // namespace

Weight vector_weight(const std::string& name, WeightRole role, int64_t size, bool trainable,
                     bool may_be_new) {
  return {.name = name,
          .source = name,
          .role = role,
          .shape = {size},
          .layout = {.rows = 1, .cols = size},
          .trainable = trainable,
          .may_be_new = may_be_new};
}

Value Scope::Builder::emit(int block, std::shared_ptr<const Op> op, std::vector<Value> inputs,
                           ValueType type) {
  const Value output = graph.add_value(type);
  graph.nodes.push_back({std::move(op), std::move(inputs), {output}, block});
  return output;
}

Treatment Scope::Builder::treat(Module module) const {
  module.of_reference = in_reference;
  return policy(module);
}

WeightId Scope::Builder::declare(Weight weight, int block) {
  const bool by_source = !weight.trainable && !weight.source.empty();
  if (in_reference) weight.of_reference = std::exchange(weight.trainable, false);
  const std::string key = by_source ? fmt::format("stored {} {}", weight.source, weight.slab.index)
                          : weight.of_reference ? "reference " + weight.name
                                                : weight.name;
  const auto [entry, is_new] = declared_.emplace(key, static_cast<WeightId>(graph.weights.size()));
  if (is_new) {
    weight.block = weight.of_reference ? kNoBlock : block;
    graph.weights.push_back(std::move(weight));
  } else {
    Weight& first = graph.weights[entry->second];
    ST_ASSERT(first.layout == weight.layout);
    if (first.block != block) first.block = kNoBlock;
  }
  return entry->second;
}

WeightId Scope::Builder::declare_constants(const std::vector<float>& values, int block) {
  // Named for their contents, so that layers share them.
  return declare({.name = fmt::format("constants {:x}",
                                      hash_bytes(values.data(), values.size() * sizeof(float))),
                  .role = WeightRole::Table,
                  .transform = [values](const std::vector<float>& /*stored*/) { return values; },
                  .layout = {.rows = 1, .cols = std::ssize(values)}},
                 block);
}

WeightId Scope::Builder::declare_floats(const std::string& tensor, std::vector<int64_t> shape,
                                        int block) {
  const int64_t count = element_count(shape);
  return declare({.name = tensor,
                  .source = tensor,
                  .role = WeightRole::Bias,
                  .shape = std::move(shape),
                  .layout = {.rows = 1, .cols = count}},
                 block);
}

PackedLayout Scope::Builder::dense(int64_t rows, int64_t cols, bool trainable) const {
  return {.rows = rows, .cols = cols, .dtype = trainable ? DType::F32 : graph.dtype};
}

Sequences Scope::Builder::sequences(Axis axis) {
  if (!sequences_.contains(axis)) {
    // The segments that pad a bucket are empty, and stand at the end.
    const auto fill_offsets = [axis](const MicroBatch& batch, std::span<int32_t> out) {
      const std::vector<int32_t>& offsets = stream_of(batch, axis).offsets;
      std::fill(std::ranges::copy(offsets, out.begin()).out, out.end(), offsets.back());
    };
    sequences_[axis] = {axis, graph.add_input(axis, copy_of(axis, &TokenStream::ids)),
                        graph.add_input(axis, copy_of(axis, &TokenStream::positions)),
                        graph.add_input(Axis::Segments, fill_offsets, 0, 1, 1)};
  }
  return sequences_[axis];
}

Value Scope::Builder::label_rows() {
  const auto fill = [](const MicroBatch& batch, std::span<int32_t> out) {
    std::ranges::copy(batch.label_rows, out.begin());
  };
  if (!label_rows_) label_rows_ = graph.add_input(Axis::Labels, fill, -1);
  return label_rows_;
}

Value Scope::Builder::dropout_keys(const ValueType& rows) {
  ST_ASSERT(rows.rows_per_item == 1);
  if (graph.sharing) graph.sharing->has_dropout = true;
  const Axis axis = rows.axis;
  const auto of_labelled_rows = [](const MicroBatch& batch, std::span<int32_t> out) {
    if (batch.tokens.dropout_keys.empty()) return;
    std::ranges::transform(batch.label_rows, out.begin(),
                           [&](int32_t row) { return batch.tokens.dropout_keys[row]; });
  };
  if (!dropout_keys_.contains(axis)) {
    dropout_keys_[axis] =
        graph.add_input(axis, axis == Axis::Labels ? FillIntegers(of_labelled_rows)
                                                   : copy_of(axis, &TokenStream::dropout_keys));
  }
  return dropout_keys_[axis];
}

std::string Scope::path_of(std::string_view name) const {
  if (path_.empty() || name.empty()) return path_ + std::string(name);
  return fmt::format("{}.{}", path_, name);
}

Scope Scope::scope(std::string_view name) const { return {builder_, path_of(name), block_}; }

Scope Scope::block(std::string_view name) const {
  return {builder_, path_of(name), builder_->graph.blocks++};
}

Sequences Scope::tokens() const { return builder_->sequences(Axis::Tokens); }

Sequences Scope::source() const { return builder_->sequences(Axis::SourceTokens); }

Value Scope::integer_input(Axis axis, FillIntegers fill, int32_t padding) const {
  return builder_->graph.add_input(axis, std::move(fill), padding);
}

Value Scope::row_scale_input(Axis axis, FillFloats fill) const {
  Graph& graph = builder_->graph;
  const Value value = graph.add_value({.axis = axis, .contiguous = true});
  graph.inputs.push_back({.value = value, .fill_floats = std::move(fill)});
  return value;
}

Value Scope::column(const std::string& name, Axis axis, int64_t width) const {
  const auto fill = [name](const MicroBatch& batch, std::span<float> out) {
    if (batch.tokens.ids.empty()) return;
    const std::vector<float>& values = batch.columns.at(name);
    ST_ASSERT(values.size() <= out.size());
    std::ranges::copy(values, out.begin());
  };
  const Value value = row_scale_input(axis, fill);
  builder_->graph.values[value.id].cols = width;
  return value;
}

Value Scope::features(int64_t width, int64_t frames_per_row) const {
  Graph& graph = builder_->graph;
  const Value value = graph.add_value({.axis = Axis::SourceTokens,
                                       .cols = width,
                                       .dtype = graph.dtype,
                                       .rows_per_item = frames_per_row,
                                       .contiguous = true});
  const auto fill = [](const MicroBatch& batch, std::span<float> out) {
    ST_ASSERT(batch.features.size() <= out.size());
    std::ranges::copy(batch.features, out.begin());
  };
  graph.inputs.push_back({.value = value, .fill_floats = fill});
  return value;
}

int64_t Scope::width(Value x) const { return builder_->graph.type(x).cols; }

float Scope::rounded(float value) const {
  std::array<std::byte, sizeof(float)> held{};
  from_float(&value, 1, builder_->graph.dtype, held.data());
  to_float(held.data(), builder_->graph.dtype, 1, &value);
  return value;
}

float Scope::headroom() const { return builder_->graph.dtype == DType::F16 ? 0x1p-7F : 1; }

void Scope::result(const std::string& name, Value value) const {
  ST_ASSERT(builder_->graph.type(value).contiguous);
  builder_->graph.results[name] = value;
}

Value Scope::as_reference(const std::function<Value()>& pass) const {
  ST_ASSERT(builder_->graph.blocks == 0);
  builder_->has_reference = builder_->in_reference = true;
  const Value value = pass();
  builder_->in_reference = false;
  builder_->graph.blocks = 0;  // Both passes number their blocks alike.
  return value;
}

std::shared_ptr<const Graph> build_graph(const std::function<void(Scope)>& forward, DType dtype,
                                         const Policy& policy) {
  Scope::Builder builder;
  builder.graph.dtype = dtype;
  builder.policy = policy;
  forward(Scope(&builder, "", kNoBlock));
  return std::make_shared<const Graph>(std::move(builder.graph));
}

const std::vector<Weight>& weights_of(const Graph& graph) { return graph.weights; }

}  // namespace shardtune
