#pragma once
// What a model says of each of its modules, and what a run decides to do with it.

#include <cstdint>
#include <functional>
#include <string>

#include "quant/packed.h"

namespace shardtune {

enum class ModuleKind : uint8_t { Linear, Embedding, Norm, Convolution };

struct Module {
  std::string path;  // such as "model.layers.0.self_attn.q_proj"
  ModuleKind kind = ModuleKind::Linear;
  int64_t out_features = 0;  // an embedding's row count
  int64_t in_features = 0;
  bool transposed = false;
  bool quantizable = false;  // bitsandbytes would quantize it
  bool is_head = false;      // the output embedding, or part of a classifier
};

struct Treatment {
  PackedLayout layout;    // of a frozen Linear; other modules ignore it
  int64_t lora_rank = 0;  // 0 for no adapter; only a Linear can have one
  float lora_scale = 0;
  float lora_dropout = 0;
  bool trained_whole = false;
};

// Asked once for each module, while the graph is built.
using Policy = std::function<Treatment(const Module&)>;

}  // namespace shardtune
