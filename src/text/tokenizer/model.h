#pragma once
// A tokenizer's model cuts one word into tokens of its vocabulary.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace shardtune::text {

class Vocabulary {
 public:
  // A later id for one token, or token for one id, takes the earlier's place in that direction.
  void add(std::string_view token, int64_t id);

  std::optional<int32_t> find(std::string_view token) const;
  // Refuses a token that is missing, saying what it is `for_use` as.
  int32_t id_of(std::string_view token, std::string_view for_use) const;
  // Empty for an id with no token.
  std::string_view token(int32_t id) const;
  // One more than the largest id.
  int32_t size() const { return static_cast<int32_t>(tokens_.size()); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  std::vector<std::string> tokens_;
  std::unordered_map<std::string, int32_t, Hash, std::equal_to<>> ids_;
};

struct ModelSpec {
  enum class Type : uint8_t { Bpe, Unigram, WordLevel, WordPiece };

  Type type = Type::Bpe;
  Vocabulary vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;  // of BPE, the first to apply first
  std::vector<double> scores;                               // of Unigram, by id
  std::optional<std::string> unknown;    // without one, BPE leaves unknown characters out
  bool fuse_unknown = false;             // a run of unknown characters is one token
  bool byte_fallback = false;            // or they are spelled as <0x00> to <0xFF>
  bool ignore_merges = false;            // a word in the vocabulary is taken whole
  std::string continuing_prefix = "##";  // of WordPiece, on every piece but a word's first
  size_t longest_word = 100;             // of WordPiece, in characters; a longer one is unknown
};

struct WordToken {
  int32_t id;
  uint32_t begin;  // bytes of the word
  uint32_t end;
};

class Model {
 public:
  explicit Model(ModelSpec& spec);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  // Appends the tokens of a word that is not empty.
  virtual void tokenize(std::string_view word, std::vector<WordToken>& tokens) const = 0;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 protected:
  bool has_unknown() const { return unknown_.has_value(); }
  // Refuses if the vocabulary has no token for what it does not know.
  int32_t unknown_id() const;
  // Appends a token for each of the bytes [begin, end), if the model falls back on those.
  bool append_bytes(std::string_view word, uint32_t begin, uint32_t end,
                    std::vector<WordToken>& tokens) const;

 private:
  Vocabulary vocabulary_;
  std::optional<std::string> unknown_;
  std::array<int32_t, 256> byte_ids_{};  // negative where there is none
};

// Each takes the vocabulary out of `spec`.
std::unique_ptr<Model> make_model(ModelSpec& spec);
std::unique_ptr<Model> make_bpe(ModelSpec& spec);
std::unique_ptr<Model> make_unigram(ModelSpec& spec);
std::unique_ptr<Model> make_word_piece(ModelSpec& spec);

}  // namespace shardtune::text
