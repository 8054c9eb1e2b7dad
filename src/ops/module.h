#pragma once
// What a model says of each of its modules, and what a run decides to do with it.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "graph/weights.h"
#include "quant/packed.h"

namespace shardtune {

enum class ModuleKind : uint8_t { Linear, Embedding, Norm, Convolution, Experts };

struct Module {
  std::string path;  // such as "model.layers.0.self_attn.q_proj"
  ModuleKind kind = ModuleKind::Linear;
  int64_t out_features = 0;  // an embedding's row count
  int64_t in_features = 0;
  bool transposed = false;
  bool quantizable = false;   // bitsandbytes would quantize it
  bool is_head = false;       // the output embedding, or part of a classifier
  bool of_reference = false;  // asked of the reference model, whose adapter may be another
  bool is_router = false;
  // To PEFT it is no module but a bare tensor, which only target_parameters reaches.
  bool is_parameter = false;
  std::string stored_as;  // the module on disk, where it has been named; the first, of experts
  // Of Experts, whose sizes are each expert's. Its outputs are packed as `parts` matrices.
  int64_t experts = 0;
  int64_t parts = 1;
  Slab slab;  // the first matrix
};

// y += scale * dropout(x) * down^T * up^T. models/adapter/ makes these.
struct AdapterSpec {
  float scale = 0;
  float dropout = 0;
  Weight down;  // [rank, in]; of experts, [experts * rank, in]
  Weight up;    // [out, rank]; of experts, held as [rank * experts, out]
  int64_t rank = 0;
};

struct Treatment {
  PackedLayout layout;                 // of a Linear, or a part of Experts; other modules ignore it
  std::optional<AdapterSpec> adapter;  // only those two can have one
  bool trained_whole = false;
};

// Asked once for each module, while the graph is built.
using Policy = std::function<Treatment(const Module&)>;

}  // namespace shardtune
