#include "export/gguf/vocabulary.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "core/regex.h"
#include "core/text.h"
#include "export/serving.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/spec.h"

namespace shardtune::gguf {
namespace {

enum TokenType : uint8_t { kNormal = 1, kUnknown, kSpecial, kAdded, kUnused, kByte };

// A file cannot carry the pattern that splits a text into words, only the name of one that is built
// in. A wrong name gives wrong tokens without a word, so the tokenizer's own must be found here.
struct Splitter {
  const char* name;
  const char* steps;
  bool ignores_merges = false;
};

constexpr const char* kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr auto kSplitters = std::to_array<Splitter>({
    {"gpt-2", "words"},
    {"smollm", "digits words"},
    {"llama-bpe", kLlama3Words, true},
    {"dbrx", kLlama3Words},
    {"qwen2",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"qwen35",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"tekken",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     true},
    {"gpt-4o",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
});

// As Splitter::steps spells them.
std::string steps_in(const text::Value& pre_tokenizer) {
  std::vector<std::string> steps;
  for (const text::Value& step : text::steps_of(pre_tokenizer, "pretokenizers")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel" && !step.flag("add_prefix_space", true)) {
      if (step.flag("use_regex", true)) steps.emplace_back("words");
    } else if (type == "Digits" && step.flag("individual_digits", false)) {
      steps.emplace_back("digits");
    } else {
      const text::Value& pattern = step["pattern"]["Regex"];
      steps.push_back(pattern.is_string() ? pattern.string() : type);
    }
  }
  return join(steps, " ");
}

// Where two have one pattern, the rule for whole words decides.
std::string splitter_for(const text::TokenizerSpec& spec) {
  const std::string steps = steps_in(spec.pre_tokenizer);
  const Splitter* best = nullptr;
  for (const Splitter& each : kSplitters) {
    if (each.steps == steps && (best == nullptr || each.ignores_merges == spec.model.ignore_merges))
      best = &each;
  }
  if (best == nullptr) refuse("llama.cpp cannot split words as this tokenizer does: {}", steps);
  return best->name;
}

std::vector<std::string> merges_of(const text::ModelSpec& model) {
  std::vector<std::string> merges;
  merges.reserve(model.merges.size());
  for (const auto& [left, right] : model.merges)
    merges.push_back(fmt::format("{} {}", left, right));
  return merges;
}

// llama.cpp joins the pair whose token scores highest, so the earliest merge gets the best score.
std::vector<float> scores_of(const text::ModelSpec& model, int64_t rows) {
  auto rank = static_cast<float>(model.merges.size());
  std::vector<float> scores(rows, -rank - 1);
  for (size_t index = model.merges.size(); index-- > 0;) {
    const auto& [left, right] = model.merges[index];
    if (const auto id = model.vocabulary.find(left + right)) scores.at(*id) = -rank--;
  }
  return scores;
}

bool marks_a_space_before(const Tokenizer& tokenizer, const std::string& start) {
  const std::vector<int32_t> ids = tokenizer.encode(start + "a", Specials::Without);
  return std::ranges::any_of(ids, [&](int32_t id) { return tokenizer.token(id).starts_with("▁"); });
}

Settings rules_of(const Setup& setup, const Tokenizer& tokenizer) {
  const text::TokenizerSpec spec = Tokenizer::spec_in(setup.tokenizer_folder);
  if (spec.model.type != text::ModelSpec::Type::Bpe) refuse("format: gguf needs a BPE tokenizer");
  if (!spec.model.byte_fallback)
    return {{"model", std::string("gpt2")},
            {"pre", splitter_for(spec)},
            {"merges", merges_of(spec.model)}};

  const bool adds_space = marks_a_space_before(tokenizer, "");
  const std::string marker(tokenizer.token(tokenizer.eos_id().value_or(0)));
  if (adds_space && !marks_a_space_before(tokenizer, marker))
    log::warn("llama.cpp puts a space after each special token, where this tokenizer has none");
  return {{"model", std::string("llama")},
          {"scores", scores_of(spec.model, setup.model.facts().vocabulary)},
          {"add_space_prefix", adds_space}};
}

TokenType type_of(const Tokenizer& tokenizer, int32_t id) {
  static const Regex kByteName("<0x[0-9A-F]{2}>");
  if (tokenizer.token(id).empty()) return kUnused;
  // GPT-2's line has one token for the unknown and the end.
  if (id == tokenizer.unk_id() && id != tokenizer.eos_id() && id != tokenizer.bos_id())
    return kUnknown;
  if (tokenizer.is_special(id)) return kSpecial;
  if (tokenizer.is_added(id)) return kAdded;
  return kByteName.matches_whole(tokenizer.token(id)) ? kByte : kNormal;
}

void add_tokens(Settings& to, const Tokenizer& tokenizer, int64_t rows) {
  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  for (int32_t id = 0; id < rows; ++id) {
    types.push_back(type_of(tokenizer, id));
    tokens.push_back(types.back() == kUnused ? fmt::format("[PAD{}]", id)
                                             : std::string(tokenizer.token(id)));
    if (contains(tokens.back(), std::string_view("\0", 1)))
      refuse("ggml cannot write token {}, which holds a zero byte", id);
  }
  to["tokens"] = tokens;
  to["token_type"] = types;
}

void add_roles(Settings& to, const Tokenizer& tokenizer, const std::vector<int32_t>& ends) {
  const std::vector<int32_t>& prefix = tokenizer.prefix();
  if (prefix.size() > 1)
    refuse("llama.cpp puts at most one token before a text, and this tokenizer more");
  to["add_bos_token"] = !prefix.empty();
  to["add_eos_token"] = false;
  for (const auto& [key, id] :
       {std::pair{"bos_token_id", prefix.empty() ? tokenizer.bos_id() : prefix[0]},
        {"eos_token_id", tokenizer.eos_id()},
        {"padding_token_id", tokenizer.pad_id()}}) {
    if (id) to[key] = count(*id);
  }
  // The last is the template's, if that has its own.
  auto end = ends.rbegin();
  for (const char* key : {"eot_token_id", "eom_token_id"}) {
    if (end != ends.rend() && *end == tokenizer.eos_id()) ++end;
    if (end != ends.rend()) to[key] = count(*end++);
  }
}

}  // namespace

Settings vocabulary_of(const Setup& setup, const std::optional<ChatTemplate>& chat) {
  const Tokenizer tokenizer = Tokenizer::open(setup.tokenizer_folder);
  Settings own = rules_of(setup, tokenizer);
  add_tokens(own, tokenizer, setup.model.facts().vocabulary);
  add_roles(own, tokenizer, end_ids(setup, chat));

  Settings settings;
  for (auto& [key, value] : own) settings["tokenizer.ggml." + key] = std::move(value);
  if (chat) settings["tokenizer.chat_template"] = chat->source;
  return settings;
}

}  // namespace shardtune::gguf
