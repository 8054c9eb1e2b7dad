#pragma once
// What each file under families/ provides, and the pieces that they share.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "models/config.h"
#include "models/model.h"
#include "ops/scope.h"

namespace shardtune::models {

struct Objective {
  Task task = Task::CausalLm;
  int64_t num_labels = 0;
};

struct Family {
  ModelFacts facts;
  std::function<void(Scope, const Objective&)> forward;
  bool overflows_fp16 = false;
};

Family read_llama(const Config& config);
Family read_mistral(const Config& config);
Family read_qwen2(const Config& config);
Family read_qwen3(const Config& config);
Family read_gpt2(const Config& config);
Family read_gpt_neo(const Config& config);
Family read_opt(const Config& config);
Family read_esm(const Config& config);
Family read_t5(const Config& config);
Family read_whisper(const Config& config);

// The token embedding and the output head, which may be one matrix.
struct Vocabulary {
  std::string embedding;  // the modules' paths
  std::string head;
  int64_t size = 0;
  EmbedOptions embed_options;
  HeadOptions head_options;

  Value embed(Scope root, Value ids, int64_t width) const;
  void predict(Scope root, Value x) const;
};

Vocabulary read_vocabulary(const Config& config, std::string embedding, std::string head,
                           bool tied_by_default, std::optional<int32_t> padding_id = {});

// Ends a model with a linear from `rows`, which are labelled ones, to the objective's classes.
void classify(Scope root, std::string_view name, Value rows, const Objective& objective, bool bias);

// Ends a decoder with the head for its task. `token_head` is its name for a token classifier.
void finish_decoder(Scope root, Value x, const Objective& objective, const Vocabulary& vocabulary,
                    std::string_view token_head);

// "<stack>.<index>", as a new block.
Scope layer_block(Scope g, std::string_view stack, int64_t index);

// Attention with as many key heads as query heads, and scores divided by sqrt(head_dim).
AttentionShape scaled_attention(int64_t heads, int64_t head_dim, bool causal);

}  // namespace shardtune::models
