#pragma once
// What each file under families/ provides, and the pieces that they share.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "models/config.h"
#include "models/model.h"
#include "ops/scope.h"

namespace shardtune::models {

// The last linear of a model.
struct HeadSpec {
  std::string name;
  HeadOptions options;
  std::function<Value(Scope, Value)> before;  // optional: layers between the labelled rows and it
  bool reads_mean = false;                    // of a labelled row's segment, in place of that row
};
using Heads = std::map<Head, HeadSpec>;

struct Family {
  ModelFacts facts;
  std::function<Value(Scope)> body;  // to the hidden states, [tokens, hidden]
  Heads heads;
};

Family read_llama(const Config& config);
Family read_mistral(const Config& config);
Family read_qwen2(const Config& config);
Family read_qwen3(const Config& config);
Family read_granite(const Config& config);
Family read_smollm3(const Config& config);
Family read_ministral3(const Config& config);
Family read_gemma2(const Config& config);
Family read_gemma3(const Config& config);
Family read_gemma4(const Config& config);
Family read_mixtral(const Config& config);
Family read_granitemoe(const Config& config);
Family read_qwen3_moe(const Config& config);
Family read_gpt_oss(const Config& config);
Family read_qwen3_5(const Config& config);
Family read_qwen3_5_moe(const Config& config);
Family read_phi3(const Config& config);
Family read_gpt2(const Config& config);
Family read_gpt_neo(const Config& config);
Family read_opt(const Config& config);
Family read_bert(const Config& config);
Family read_roberta(const Config& config);
Family read_modernbert(const Config& config);
Family read_esm(const Config& config);
Family read_t5(const Config& config);
Family read_whisper(const Config& config);

// As JSON, what transformers takes for the keys that a config of the family leaves out.
extern const char* const kGemma2Defaults;
extern const char* const kGemma3Defaults;
extern const char* const kGemma4Defaults;
extern const char* const kGemma4UnifiedDefaults;
extern const char* const kGptOssDefaults;
extern const char* const kGraniteMoeDefaults;
extern const char* const kMinistral3Defaults;
extern const char* const kMixtralDefaults;
extern const char* const kPhi3Defaults;
extern const char* const kQwen3MoeDefaults;
extern const char* const kQwen35Defaults;
extern const char* const kQwen35MoeDefaults;

// The token embedding and the output head, which may be one matrix.
struct Vocabulary {
  std::string embedding;  // the modules' paths
  std::string head;
  int64_t size = 0;
  EmbedOptions embed_options;
  HeadOptions head_options;

  Value embed(Scope root, Value ids, int64_t width) const;
  HeadSpec head_spec() const { return {head, head_options}; }
};

Vocabulary read_vocabulary(const Config& config, std::string embedding, std::string head,
                           bool tied_by_default, std::optional<int32_t> padding_id = {});

HeadSpec classifier(std::string name, bool bias);
// RoBERTa's, for sequences.
HeadSpec two_layer_classifier();

// The bias of a head for masked tokens is `shared_bias`, unless the head's own is stored.
HeadSpec head_with_bias(const Config& config, const Vocabulary& vocabulary,
                        const std::string& shared_bias);
// RoBERTa's and ESM's head for masked tokens, under "lm_head".
HeadSpec masked_head(const Config& config, const Vocabulary& vocabulary, float norm_epsilon);

// `token_head` is the name of its token classifier; empty if transformers has none.
Heads decoder_heads(const Vocabulary& vocabulary, const std::string& token_head);
// For a family that has no classifier in transformers. It keeps the one that reward models need.
Family with_own_classifier(Family family);

// "<stack>.<index>", as a new block.
Scope layer_block(Scope g, std::string_view stack, int64_t index);

// Rows of a table of positions that count on from the pad id. A pad token takes that row itself.
Value positions_from_pad(Scope g, int32_t pad_id);
// How many tokens such a table has room for.
int64_t count_positions_from_pad(const Config& config, int32_t pad_id, int64_t rows);

// Attention with as many key heads as query heads, and scores divided by sqrt(head_dim).
AttentionShape scaled_attention(int64_t heads, int64_t head_dim, bool causal);

}  // namespace shardtune::models
