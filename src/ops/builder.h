#pragma once
// The state behind a Scope, for the files that implement its ops.

#include <map>
#include <memory>
#include <string>

#include "graph/graph.h"
#include "ops/projection.h"
#include "ops/scope.h"

namespace shardtune {

// A bias or a gain.
Weight vector_weight(const std::string& name, WeightRole role, int64_t size, bool trainable,
                     bool may_be_new = false);

struct Scope::Builder {
  Graph graph;
  Policy policy;
  bool has_reference = false;
  bool in_reference = false;
  std::vector<Routing> routings;  // of the pass that is trained
  Value rope_tables;              // for each token: 1 if it takes the long frequencies

  // Adds a node with one new output, and returns that.
  Value emit(int block, std::shared_ptr<const Op> op, std::vector<Value> inputs, ValueType type);

  Treatment treat(Module module) const;
  // Modules that are tied to one frozen tensor share one weight.
  WeightId declare(Weight weight, int block);
  WeightId declare_constants(const std::vector<float>& values, int block);
  // A stored tensor that belongs to no module of its own, and is always frozen.
  WeightId declare_floats(const std::string& tensor, std::vector<int64_t> shape, int block);
  PackedLayout dense(int64_t rows, int64_t cols, bool trainable) const;

  // Declares a linear's matrix and adapter. An empty `bias_name` means that it has no bias.
  ops::Projection projection(const Module& module, const std::string& stored_as,
                             const std::string& bias_name, bool may_be_new, int block);
  // Adds the weights of an adapter to those of the matrix that it is on.
  void adapt(ops::Projection& part, const Module& module, const Treatment& treatment, int block);

  Sequences sequences(Axis axis);
  Value label_rows();
  Value dropout_keys(const ValueType& rows);

 private:
  std::map<std::string, WeightId> declared_;
  std::map<Axis, Sequences> sequences_;
  std::map<Axis, Value> dropout_keys_;
  Value label_rows_;
};

}  // namespace shardtune
