#include "text/tokenizer/spec.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "text/json.h"
#include "text/tokenizer/classes.h"

namespace shardtune::text {
namespace {

// In the order in which those outside the vocabulary get their ids.
constexpr std::array kRoles = {"bos", "eos", "unk", "sep", "pad", "cls", "mask"};

// Runs read(contents) on one of the files, and names it in any refusal.
template <typename Read>
auto read_named(const TokenizerFiles& files, std::string_view name, Read read) {
  const auto file = files.find(name);
  if (file == files.end()) refuse("{} is missing", name);
  try {
    return read(file->second);
  } catch (const InputError& error) {
    refuse("{}: {}", name, error.what());
  }
}

Entries settings_in(const TokenizerFiles& files, std::string_view name) {
  if (!files.contains(name)) return {};
  return read_named(files, name, [](std::string_view json) {
    return parse_json(to_strict_json(json)).entries();
  });
}

Value read_settings(const TokenizerFiles& files) {
  Value settings(settings_in(files, "tokenizer_config.json"));
  if (settings["added_tokens_decoder"].is_defined()) return settings;
  for (const auto& [key, token] : settings_in(files, "special_tokens_map.json")) {
    settings = settings.with(key.string(), token);
  }
  return settings;
}

// The added tokens that the settings list, or else added_tokens.json.
std::vector<AddedToken> listed_tokens(const TokenizerFiles& files, const Value& settings) {
  std::vector<AddedToken> tokens;
  if (const Value& listed = settings["added_tokens_decoder"]; listed.is_defined()) {
    for (const auto& [id, token] : listed.entries()) {
      tokens.push_back(read_added_token(token.with("id", parse_json(id.string())), false));
    }
  } else {
    for (const auto& [token, id] : settings_in(files, "added_tokens.json")) {
      tokens.push_back({.content = token.string(),
                        .normalized = true,
                        .id = static_cast<int32_t>(id.integer())});
    }
  }
  return tokens;
}

TokenizerSpec read_legacy_files(const TokenizerFiles& files, const TokenizerClass& kind,
                                const Value& settings, const std::vector<AddedToken>& listed) {
  if (kind.older_files == OlderFiles::VocabAndMerges) {
    const Value vocab = read_named(files, "vocab.json", parse_json);
    return {read_named(files, "merges.txt", [&](std::string_view lines) {
      return read_vocab_and_merges(vocab, lines);
    })};
  }
  if (kind.older_files == OlderFiles::VocabLines)
    return {read_named(files, "vocab.txt", read_vocab_lines)};
  const bool is_spiece = files.contains("spiece.model");
  if (!is_spiece && !files.contains("tokenizer.model")) refuse("tokenizer.json is missing");
  const SentencePieceOptions options{
      .renamed = kind.is_as_written() ? listed : std::vector<AddedToken>(),
      .legacy = settings.flag("legacy", true),
      .as_llama = kind.name == "Llama"};
  return read_named(files, is_spiece ? "spiece.model" : "tokenizer.model",
                    [&](std::string_view bytes) { return read_sentencepiece(bytes, options); });
}

// Reads the tokens with a role and the other special ones, and adds those that are new.
void add_special_tokens(const Value& settings, TokenizerSpec& spec) {
  Items tokens;
  for (const std::string role : kRoles) {
    const Value& token = settings[role + "_token"];
    if (token.is(Value::Kind::None)) spec.roles.erase(role);
    if (token.is_set()) spec.roles[role] = read_added_token(token, true).content;
    if (spec.roles.contains(role))
      tokens.push_back(token.is_set() ? token : Value(spec.roles[role]));
  }
  for (const auto& [key, value] : settings.entries()) {
    const std::string& name = key.string();
    if (name.ends_with("_token") && value.is_string()) tokens.push_back(value);
    if (name != "additional_special_tokens" && name != "extra_special_tokens") continue;
    if (value.is_list()) tokens.insert(tokens.end(), value.items().begin(), value.items().end());
    if (!value.is_dict()) continue;
    for (const auto& entry : value.entries()) tokens.push_back(entry.second);
  }
  std::unordered_map<std::string, size_t> places;
  for (size_t i = 0; i < spec.added.size(); ++i) places[spec.added[i].content] = i;
  for (const Value& token : tokens) {
    const AddedToken added = read_added_token(token, true);
    const auto [place, is_new] = places.emplace(added.content, spec.added.size());
    if (is_new) spec.added.push_back(added);
    spec.added[place->second].special = true;
  }
}

}  // namespace

TokenizerSpec read_spec(const TokenizerFiles& files) {
  const Value settings = read_settings(files);
  if (settings.flag("split_special_tokens", false)) refuse("split_special_tokens is not supported");
  const TokenizerClass& kind =
      find_class(files, Value(settings_in(files, "config.json")), settings);
  std::vector<AddedToken> listed = listed_tokens(files, settings);

  const bool has_json = files.contains("tokenizer.json") && kind.reads_json;
  TokenizerSpec spec =
      has_json
          ? read_named(files, "tokenizer.json",
                       [](std::string_view json) { return read_tokenizer_json(parse_json(json)); })
          : read_legacy_files(files, kind, settings, listed);
  if (has_json && !settings["added_tokens_decoder"].is_defined()) {
    listed.insert(listed.end(), spec.added.begin(), spec.added.end());
  }
  if (has_json && !kind.is_as_written()) spec.added.clear();
  std::stable_sort(listed.begin(), listed.end(),
                   [](const AddedToken& a, const AddedToken& b) { return a.id < b.id; });
  if (kind.begin != nullptr) kind.begin(spec);
  for (AddedToken& token : listed) {
    // A converted model prepends its space to each stretch between added tokens.
    if (!has_json && kind.is_as_written()) token.normalized = false;
    spec.added.push_back(std::move(token));
  }

  if (kind.rebuild != nullptr) kind.rebuild(settings, spec);
  add_special_tokens(settings, spec);
  if (kind.add_ends != nullptr) {
    kind.add_ends(spec);
  } else if (!has_json) {
    if (settings.flag("add_bos_token", false)) spec.prefix = token_for(spec, "bos");
    if (settings.flag("add_eos_token", false)) spec.suffix = token_for(spec, "eos");
  }
  spec.cleans_up_spaces = spec.model.type != ModelSpec::Type::Bpe &&
                          settings.flag("clean_up_tokenization_spaces", false);
  return spec;
}

}  // namespace shardtune::text
