#pragma once
// The parts of a tokenizer on either side of its model, built from their JSON in tokenizer.json.
// Each builder takes null for "none", and refuses a type that it lacks by name.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece.h"
#include "text/value.h"

namespace shardtune::text {

std::vector<Stage> make_normalizers(const Value& normalizer);
std::vector<Stage> make_pre_tokenizers(const Value& pre_tokenizer);

// Rewrites a list of tokens in place. In the end they are joined.
using Decoder = std::function<void(std::vector<std::string>&)>;
std::vector<Decoder> make_decoders(const Value& decoder);

// A component's steps in order: itself, or those that a Sequence lists under `key`.
Items steps_of(const Value& component, std::string_view key);

// SentencePiece's compiled normalization rules.
Stage precompiled_normalizer(std::string_view charsmap);
// "NFC", "NFD", "NFKC" or "NFKD".
Stage unicode_normalizer(std::string_view form);

// "always", "first" or "never", from either spelling of a Metaspace's settings.
std::string prepend_scheme(const Value& metaspace);

// Byte-level vocabularies spell each byte as one printable character.
char32_t char_of_byte(uint8_t byte);

}  // namespace shardtune::text
