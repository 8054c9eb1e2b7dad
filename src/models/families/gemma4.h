#pragma once
// What Gemma 4's config says of its layers.

#include <optional>

#include "models/families/gemma.h"
#include "models/mixture.h"

namespace shardtune::models {

struct Gemma4Layer {
  AttentionShape attention;
  Rope rope;
  bool shares_keys = false;      // with the last layer of its kind that has its own
  bool keys_are_values = false;  // so there is no v_proj
  GatedFeedForward feed_forward;
};

struct Gemma4 {
  std::string body;
  Vocabulary vocabulary;
  int64_t hidden = 0;
  GemmaStream stream;
  bool attention_bias = false;
  std::vector<Gemma4Layer> layers;
  std::optional<Mixture> mixture;  // beside the dense feed-forward
  int64_t layer_input_width = 0;   // of each layer's own embedding; 0 for none
  int64_t layer_input_rows = 0;
};

// Reads config.json.
Gemma4 read_gemma4_settings(const Config& config);

// To the hidden states.
Value forward(Scope root, const Gemma4& c);

}  // namespace shardtune::models
