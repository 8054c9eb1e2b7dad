#pragma once
// What a model's folder says of it, beyond its layers.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardtune {

// What a model's last layer predicts: the next token, a class for the sequence, one for each token,
// or the tokens that are masked.
enum class Head : uint8_t { Vocabulary, Sequence, Token, Masked };
constexpr bool is_classifier(Head head) { return head == Head::Sequence || head == Head::Token; }

// What an encoder-decoder's encoder reads.
enum class Source : uint8_t { None, Text, Audio };

// The row of an example that a sequence classifier reads.
enum class Pooling : uint8_t {
  LastToken,  // the rightmost one that is not `pad_id`
  FirstToken,
};

// The tokens that decoding passes over. All are in the vocabulary.
struct Suppressed {
  std::vector<int32_t> always;
  std::vector<int32_t> at_start;  // as an answer's first token

  bool empty() const { return always.empty() && at_start.empty(); }
};

struct ModelFacts {
  std::string family;      // config.json's model_type
  std::string text_model;  // its path within a multimodal model; empty for any other
  std::vector<Head> heads;
  std::optional<Head> own_head;  // the folder's; none for a bare encoder
  Source source = Source::None;
  // Of a folder that already holds a classifier; empty otherwise.
  std::vector<std::string> class_names;
  std::string problem_type;

  int64_t vocabulary = 0;     // rows of the embedding
  int64_t added_rows = 0;     // of those, how many config.json lacks
  int64_t max_positions = 0;  // tokens in one example, or in the decoder's part; 0 for no limit
  std::optional<int32_t> bos_id;
  std::optional<int32_t> pad_id;
  std::optional<int32_t> mask_id;
  std::vector<int32_t> eos_ids;  // generation_config.json's too; any of them ends an answer
  std::optional<int32_t> decoder_start_id;
  Suppressed suppressed;
  Pooling pooling = Pooling::LastToken;

  // Speech alone. A clip is always `source_rows` rows of MicroBatch::source, two frames each.
  int64_t mel_bins = 0;
  int64_t source_rows = 0;

  float initializer_range = 0.02F;
  std::vector<std::string> peft_default_targets;  // empty if PEFT has none
  // Of the names of transformers' classifiers, where that of the language model has another.
  std::string classifier_stem;
  bool has_own_classifier = false;  // for sequences: transformers has no class that could load it
  bool fan_in_fan_out = false;
  bool has_experts = false;
  double own_balance_weight = 0;  // if config.json turns the balancing loss on
  // For the log, how a folder that is already quantized is stored; empty for any other.
  std::string stored_quantization;

  bool is_multimodal() const { return !text_model.empty(); }
  // Whether a module or tensor belongs to a part of a multimodal model that text never reaches.
  bool is_in_other_tower(const std::string& name) const {
    return is_multimodal() && name.starts_with("model.") && !name.starts_with(text_model + ".");
  }
};

}  // namespace shardtune
