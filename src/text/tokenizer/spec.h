#pragma once
// A tokenizer as its files describe it, whichever format they are in.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/model.h"
#include "text/value.h"

namespace shardtune::text {

struct TokenizerSpec {
  ModelSpec model;
  // In the form that tokenizer.json gives them.
  Value normalizer;
  Value pre_tokenizer;
  Value decoder;
  // In the order in which those outside the vocabulary take the next ids. A later one with the
  // same content changes only the flags.
  std::vector<AddedToken> added;
  std::map<std::string, std::string, std::less<>> roles;  // "bos" to "<s>"
  // What goes around a text: an integer is an id, and a string is a token.
  Items prefix;
  Items suffix;
  bool is_from_json = false;
  bool cleans_up_spaces = false;  // decoding closes up "it 's" and "end ."
};

// A folder's files by name.
using TokenizerFiles = std::map<std::string, std::string, std::less<>>;

// Follows transformers' AutoTokenizer. Of config.json it reads model_type and tokenizer_class.
TokenizerSpec read_spec(const TokenizerFiles& files);

// The readers of each format.
TokenizerSpec read_tokenizer_json(const Value& json);
ModelSpec read_vocab_and_merges(const Value& vocab, std::string_view merges);
ModelSpec read_vocab_lines(std::string_view lines);

struct SentencePieceOptions {
  std::vector<AddedToken> renamed;  // these ids get another token
  bool legacy = true;               // a space is marked after every added token
  // As LlamaTokenizer reads it: merges rank by id, and user-defined pieces are added tokens.
  bool as_llama = false;
};
TokenizerSpec read_sentencepiece(std::string_view bytes, const SentencePieceOptions& options);

// From a string or an object of flags. Unless it says otherwise, it is `special` as given.
AddedToken read_added_token(const Value& token, bool special);

}  // namespace shardtune::text
