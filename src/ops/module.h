#pragma once
// What a model says of each of its modules, and what a run decides to do with it.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "graph/weights.h"
#include "quant/packed.h"

namespace shardtune {

enum class ModuleKind : uint8_t { Linear, Embedding, Norm, Convolution };

struct Module {
  std::string path;  // such as "model.layers.0.self_attn.q_proj"
  ModuleKind kind = ModuleKind::Linear;
  int64_t out_features = 0;  // an embedding's row count
  int64_t in_features = 0;
  bool transposed = false;
  bool quantizable = false;   // bitsandbytes would quantize it
  bool is_head = false;       // the output embedding, or part of a classifier
  bool of_reference = false;  // asked of the reference model, whose adapter may be another
};

// y += scale * dropout(x) * down^T * up^T. models/adapter/ makes these.
struct AdapterSpec {
  float scale = 0;
  float dropout = 0;
  Weight down;  // [rank, in]
  Weight up;    // [out, rank]

  int64_t rank() const { return down.layout.rows; }
};

struct Treatment {
  PackedLayout layout;                 // of a frozen Linear; other modules ignore it
  std::optional<AdapterSpec> adapter;  // only a Linear can have one
  bool trained_whole = false;
};

// Asked once for each module, while the graph is built.
using Policy = std::function<Treatment(const Module&)>;

}  // namespace shardtune
