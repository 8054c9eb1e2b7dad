#pragma once
// Text to token ids and back, with the ids that transformers' AutoTokenizer gives.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/files.h"

namespace shardtune {

namespace text {
struct TokenizerSpec;
}

// The bytes [begin, end) of a text.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;
  bool operator==(const ByteRange&) const = default;
};

struct Encoding {
  std::vector<int32_t> ids;
  // Where each token came from, in order. Tokens that share a character each cover all of it.
  std::vector<ByteRange> offsets;
};

// Whether the tokens that the post-processor puts around a text are added, or those marked
// special are printed.
enum class Specials : uint8_t { Without, With };

// Immutable, cheap to copy, and safe to use from many threads at once.
class Tokenizer {
 public:
  // Reads tokenizer.json, or else tokenizer.model or spiece.model, vocab.json with merges.txt, or
  // vocab.txt, with the settings beside them. Refuses a missing, broken or unsupported one.
  static Tokenizer open(const Path& folder);
  // The contents of a tokenizer.json and, optionally, of a tokenizer_config.json.
  static Tokenizer from_json(std::string_view tokenizer_json, std::string_view config_json = "{}");
  // Any of a folder's files, as names and contents.
  static Tokenizer from_files(const std::vector<std::pair<std::string, std::string>>& files);

  // The rules of the one that open() gives, for writing them in another format.
  static text::TokenizerSpec spec_in(const Path& folder);

  // Whether `folder` holds a vocabulary in any of those forms.
  static bool exists_in(const Path& folder);
  static bool is_vocabulary(std::string_view file_name);
  // Every name that a tokenizer or its chat template may use in a folder, for downloading.
  static const std::vector<std::string>& file_names();
  // Those that this tokenizer's folder holds, for copying beside a merged model.
  const std::vector<Path>& files() const;

  // Special tokens spelled out in `text` are recognized either way. Refuses invalid UTF-8.
  std::vector<int32_t> encode(std::string_view text, Specials specials) const;
  // Adds no tokens around the text. Slower than encode.
  Encoding encode_with_offsets(std::string_view text) const;
  // What Specials::With puts before and after a text, such as Llama's <s> and T5's </s>.
  // Whisper's prefix has neither language nor task: look those up with find.
  const std::vector<int32_t>& prefix() const;
  const std::vector<int32_t>& suffix() const;

  // Always valid UTF-8: broken sequences become U+FFFD. Ids with no token are left out.
  std::string decode(const std::vector<int32_t>& ids, Specials specials) const;

  // The id of a whole token as the vocabulary spells it, such as "<|en|>".
  std::optional<int32_t> find(std::string_view token) const;
  // The reverse. Empty for an id with no token.
  std::string_view token(int32_t id) const;
  // Whether the token is found in text as it is, before the rest is split into words.
  bool is_added(int32_t id) const;
  bool is_special(int32_t id) const;
  // One more than the largest id. A model's embedding may have more rows.
  int32_t size() const;

  // The token with a role: "bos", "eos", "pad", "unk", "cls", "sep" or "mask".
  std::optional<int32_t> special_id(std::string_view role) const;
  std::optional<int32_t> bos_id() const { return special_id("bos"); }
  std::optional<int32_t> eos_id() const { return special_id("eos"); }
  std::optional<int32_t> pad_id() const { return special_id("pad"); }
  std::optional<int32_t> unk_id() const { return special_id("unk"); }

  // Changes whenever the ids of some text could. It does not depend on the folder's place.
  uint64_t fingerprint() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace shardtune
