#pragma once
// transformers does not always use tokenizer.json as it stands: a family's class keeps the
// vocabulary and rebuilds the steps around it. A tuned model is served that way, so we do the same.

#include <string_view>

#include "text/tokenizer/spec.h"

namespace shardtune::text {

// Where a vocabulary is without tokenizer.json.
enum class OlderFiles : uint8_t { SentencePiece, VocabAndMerges, VocabLines };

struct TokenizerClass {
  std::string_view name;         // without "Tokenizer"; empty for a file that is read as written
  std::string_view model_types;  // that have it when the folder names none
  OlderFiles older_files = OlderFiles::SentencePiece;
  // Each is optional. The first runs before the folder's added tokens are listed, and the second
  // after. The third says what goes around a text, once the roles are known.
  void (*begin)(TokenizerSpec& spec) = nullptr;
  void (*rebuild)(const Value& settings, TokenizerSpec& spec) = nullptr;
  void (*add_ends)(TokenizerSpec& spec) = nullptr;
  bool reads_json = true;

  bool is_as_written() const { return name.empty(); }
};

// `config` is config.json, and `settings` tokenizer_config.json.
const TokenizerClass& find_class(const TokenizerFiles& files, const Value& config,
                                 const Value& settings);

// The token that has a role, if one does.
Items token_for(const TokenizerSpec& spec, const char* role);

}  // namespace shardtune::text
