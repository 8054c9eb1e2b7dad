#include "text/tokenizer/model.h"

#include "core/error.h"

namespace shardtune::text {
namespace {

class WordLevel final : public Model {
 public:
  using Model::Model;

  void tokenize(std::string_view word, std::vector<WordToken>& tokens) const override {
    const std::optional<int32_t> id = vocabulary().find(word);
    tokens.push_back({id ? *id : unknown_id(), 0, static_cast<uint32_t>(word.size())});
  }
};

}  // namespace

void Vocabulary::add(std::string_view token, int64_t id) {
  constexpr int64_t kMaxTokens = 1 << 21;
  if (id < 0 || id >= kMaxTokens) {
    refuse("the token '{}' has id {}, which is not between 0 and {}", token, id, kMaxTokens);
  }
  if (id >= size()) tokens_.resize(id + 1);
  tokens_[id] = token;
  ids_[std::string(token)] = static_cast<int32_t>(id);
}

std::optional<int32_t> Vocabulary::find(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

int32_t Vocabulary::id_of(std::string_view token, std::string_view for_use) const {
  const std::optional<int32_t> id = find(token);
  if (!id) refuse("the vocabulary lacks '{}', which is {}", token, for_use);
  return *id;
}

std::string_view Vocabulary::token(int32_t id) const {
  return id >= 0 && id < size() ? tokens_[id] : std::string_view();
}

Model::Model(ModelSpec& spec) : vocabulary_(std::move(spec.vocabulary)), unknown_(spec.unknown) {
  byte_ids_.fill(-1);
  for (size_t byte = 0; spec.byte_fallback && byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte)).value_or(-1);
  }
}

int32_t Model::unknown_id() const {
  if (!unknown_) refuse("the tokenizer has no token for some of this text, and no unknown token");
  return vocabulary_.id_of(*unknown_, "its unknown token");
}

bool Model::append_bytes(std::string_view word, uint32_t begin, uint32_t end,
                         std::vector<WordToken>& tokens) const {
  const auto id_at = [&](uint32_t i) { return byte_ids_[static_cast<uint8_t>(word[i])]; };
  for (uint32_t i = begin; i < end; ++i) {
    if (id_at(i) < 0) return false;
  }
  for (uint32_t i = begin; i < end; ++i) tokens.push_back({id_at(i), i, i + 1});
  return true;
}

std::unique_ptr<Model> make_model(ModelSpec& spec) {
  if (spec.vocabulary.size() == 0) refuse("the vocabulary is empty");
  if (spec.type == ModelSpec::Type::Bpe) return make_bpe(spec);
  if (spec.type == ModelSpec::Type::Unigram) return make_unigram(spec);
  if (spec.type == ModelSpec::Type::WordPiece) return make_word_piece(spec);
  return std::make_unique<WordLevel>(spec);
}

}  // namespace shardtune::text
