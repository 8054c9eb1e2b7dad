#pragma once
// What a model says of each of its modules, and what a run decides to do with it.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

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
  // Of a module with a row for each token: the embedding that it is or is tied to, or else itself.
  std::string token_table;
};

// y += scale * dropout(x) * down^T * up^T. models/adapter/ makes these.
struct AdapterSpec {
  float scale = 0;
  float dropout = 0;
  Weight down;  // [rank, in]; of experts, [experts * rank, in]; of an embedding, held transposed
  Weight up;    // [out, rank]; of experts, held as [rank * experts, out]
  int64_t rank = 0;
  // DoRA then brings each row of the adapted matrix to its length in this, [out].
  std::optional<Weight> magnitude;
};

// Trained rows that stand in for some tokens' rows of a frozen embedding or head.
struct TokenRows {
  std::vector<int32_t> ids;
  Weight rows;
};

struct Treatment {
  PackedLayout layout;                 // of a Linear, or a part of Experts; other modules ignore it
  std::optional<AdapterSpec> adapter;  // those two and an Embedding can have one
  bool trained_whole = false;
  std::optional<TokenRows> tokens;
};

// Asked once for each module, while the graph is built.
using Policy = std::function<Treatment(const Module&)>;

}  // namespace shardtune
