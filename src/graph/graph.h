#pragma once
// A step as a list of nodes in the order that they run. Each value is written by one node.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/op.h"
#include "graph/sharing.h"

namespace shardtune {

enum class Phase : uint8_t { Forward, Recompute, Backward };

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<Value> inputs;  // An optional one may be empty, as may an output.
  std::vector<Value> outputs;
  int block = kNoBlock;
  Phase phase = Phase::Forward;
  Value unit;              // The gathered bytes that hold its frozen weights, if they are sharded.
  int ticket = -1;         // Pairs a node on a side lane with the node that waits for it.
  bool runs_once = false;  // Its outputs last for as long as Decoding::continues.
  bool is_repeated = false;  // A team's members all compute the same, and one counts its loss.
  bool sets_up = false;  // It runs only once the weights are loaded, and its outputs are lasting.

  // Optional inputs and outputs may be left off the end.
  bool has_input(int slot) const { return slot < std::ssize(inputs) && inputs[slot]; }

  // The op, if it is a T.
  template <typename T>
  const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }
};

// A value that the host fills. It has one of the two functions.
struct Input {
  Value value;
  FillIntegers fill_integers;
  FillFloats fill_floats;
  int32_t padding = 0;
};

struct Graph {
  DType dtype = DType::F32;
  int blocks = 0;
  int tickets = 0;
  int team_size = 1;                           // the ranks that split each micro-batch
  std::optional<Sharing> sharing = Sharing();  // none if a token sees later ones, or a source
  std::vector<ValueType> values;
  std::vector<Weight> weights;
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::map<std::string, Value> results;  // What the host may read after a run.
  std::vector<Value> persistent;         // These keep their contents from one run to the next.

  Value add_value(ValueType type);
  Value add_input(Axis axis, FillIntegers fill, int32_t padding = 0, int64_t rows_per_item = 1,
                  int64_t extra_rows = 0);
  const ValueType& type(Value value) const { return values.at(value.id); }
  // A plain activation with the rows of `value`, and its width unless one is given.
  ValueType like(Value value, int64_t cols = 0) const;
  bool is_result(Value value) const;
  void need_spare_cols(Value value, int64_t cols);

  // By value: the index of the node that writes it (-1 for an input), and of those that read it.
  std::vector<int> producers() const;
  std::vector<std::vector<int>> readers() const;
};

// A node a line, for debugging.
std::string to_string(const Graph& graph);

}  // namespace shardtune
