// transformers does not always use tokenizer.json as it stands: a family's class keeps the
// vocabulary and rebuilds the steps around it. A tuned model is served that way, so we do the same.

#include "text/tokenizer/spec.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "text/json.h"
#include "text/tokenizer/components.h"

namespace shardtune::text {
namespace {

enum class Family : uint8_t { AsWritten, Llama, Gpt2, Qwen2, T5, Whisper, Esm };

constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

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

Family family_of_class(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  if (name == "LlamaTokenizer") return Family::Llama;
  if (name == "GPT2Tokenizer") return Family::Gpt2;
  if (name == "Qwen2Tokenizer") return Family::Qwen2;
  if (name == "T5Tokenizer") return Family::T5;
  if (name == "WhisperTokenizer") return Family::Whisper;
  if (name == "EsmTokenizer") return Family::Esm;
  return Family::AsWritten;
}

Family find_family(const TokenizerFiles& files, const Value& settings) {
  const Value config(settings_in(files, "config.json"));
  const Value& model = config["model_type"];
  const Value& named =
      (settings["tokenizer_class"].is_set() ? settings : config)["tokenizer_class"];
  const auto json = files.find("tokenizer.json");
  // These two families overrule the class that the folder names.
  if (named.is_set() && model == "mistral") return Family::AsWritten;
  if (model == "qwen2") return Family::Qwen2;
  if (named.is_set()) {
    const Family family = family_of_class(named.string());
    const bool is_mislabelled = family == Family::Llama && json != files.end() &&
                                json->second.find(R"("ByteLevel")") != std::string::npos;
    return is_mislabelled ? Family::AsWritten : family;
  }
  if (model == "gpt2" || model == "gpt_neo" || model == "opt") return Family::Gpt2;
  if (model == "qwen3") return Family::Qwen2;
  if (model == "t5") return Family::T5;
  if (model == "whisper") return Family::Whisper;
  if (model == "esm") return Family::Esm;
  if (json != files.end() || files.contains("tokenizer.model")) return Family::AsWritten;
  if (files.contains("spiece.model")) return Family::T5;
  return files.contains("vocab.json") ? Family::Gpt2 : Family::Esm;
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

TokenizerSpec read_legacy_files(const TokenizerFiles& files, Family family, const Value& settings,
                                const std::vector<AddedToken>& listed) {
  if (family == Family::Gpt2 || family == Family::Qwen2 || family == Family::Whisper) {
    const Value vocab = read_named(files, "vocab.json", parse_json);
    return {read_named(files, "merges.txt", [&](std::string_view lines) {
      return read_vocab_and_merges(vocab, lines);
    })};
  }
  if (family == Family::Esm) return {read_named(files, "vocab.txt", read_vocab_lines)};
  const bool is_spiece = files.contains("spiece.model");
  if (!is_spiece && !files.contains("tokenizer.model")) refuse("tokenizer.json is missing");
  const SentencePieceOptions options{
      .renamed = family == Family::AsWritten ? listed : std::vector<AddedToken>(),
      .legacy = settings.flag("legacy", true),
      .as_llama = family == Family::Llama};
  return read_named(files, is_spiece ? "spiece.model" : "tokenizer.model",
                    [&](std::string_view bytes) { return read_sentencepiece(bytes, options); });
}

// The file's vocabulary, in a model with the class's own settings.
void reset_model(ModelSpec& model, ModelSpec::Type type, bool byte_fallback) {
  if (model.type != type) refuse("the vocabulary is not of the kind that tokenizer_class names");
  model.unknown.reset();
  model.byte_fallback = byte_fallback;
  model.ignore_merges = false;
}

void rebuild_llama(const Value& settings, TokenizerSpec& spec) {
  reset_model(spec.model, ModelSpec::Type::Bpe, true);
  const bool prefixed = settings.flag("add_prefix_space", true);
  const char* scheme = settings.flag("legacy", false) ? "always" : "first";
  spec.normalizer = {};
  spec.pre_tokenizer = parse_json(R"({"type": "Metaspace", "replacement": "▁", "split": false})")
                           .with("prepend_scheme", Value(prefixed ? scheme : "never"));
  spec.decoder = parse_json(fmt::format(R"({{"type": "Sequence", "decoders": [
      {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}},
      {{"type": "ByteFallback"}}, {{"type": "Fuse"}},
      {{"type": "Strip", "content": " ", "start": {:d}, "stop": 0}}]}})",
                                        prefixed));
  spec.roles = {{"bos", "<s>"}, {"eos", "</s>"}, {"unk", "<unk>"}};
}

Value split_step(std::string_view regex, const char* behavior) {
  return parse_json(R"({"type": "Split"})")
      .with("pattern", Value(Entries{{Value("Regex"), Value(regex)}}))
      .with("behavior", Value(behavior));
}

void rebuild_byte_level(Family family, const Value& settings, TokenizerSpec& spec) {
  reset_model(spec.model, ModelSpec::Type::Bpe, false);
  const bool is_qwen = family == Family::Qwen2;
  spec.decoder = parse_json(R"({"type": "ByteLevel"})");
  spec.normalizer = is_qwen ? parse_json(R"({"type": "NFC"})") : Value();
  spec.pre_tokenizer =
      spec.decoder.with("add_prefix_space", Value(settings.flag("add_prefix_space", false)))
          .with("use_regex", Value(!is_qwen));
  if (is_qwen) {
    spec.pre_tokenizer =
        parse_json(R"({"type": "Sequence"})")
            .with("pretokenizers",
                  Value(Items{split_step(kQwenWords, "Isolated"), spec.pre_tokenizer}));
  }
  for (const char* role : {"eos", "unk", is_qwen ? "pad" : "bos"}) {
    spec.roles[role] = "<|endoftext|>";
  }
}

void rebuild_t5(const Value& settings, bool has_sentinels, TokenizerSpec& spec) {
  constexpr int32_t kUnknownId = 2;
  constexpr int64_t kMaxSentinels = 100'000;
  ModelSpec& model = spec.model;
  reset_model(model, ModelSpec::Type::Unigram, false);
  model.unknown = model.vocabulary.token(kUnknownId);
  const int64_t count = settings["extra_ids"].is_set() ? settings["extra_ids"].integer() : 100;
  if (count < 0 || count > kMaxSentinels) refuse("extra_ids is {}", count);
  for (int64_t i = 0; i < count; ++i) {
    spec.added.push_back({.content = fmt::format("<extra_id_{}>", i), .special = true});
    if (has_sentinels) continue;
    model.vocabulary.add(fmt::format("<extra_id_{}>", count - 1 - i), model.vocabulary.size());
    model.scores.push_back(0);
  }
  for (const Value& step : steps_of(std::exchange(spec.normalizer, {}), "normalizers")) {
    if (step["type"] == "Precompiled") spec.normalizer = step;
  }
  spec.pre_tokenizer = parse_json(R"({"type": "Sequence", "pretokenizers": [
      {"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]})");
  spec.decoder = spec.pre_tokenizer["pretokenizers"].items()[1];
  spec.roles = {{"eos", "</s>"}, {"unk", "<unk>"}, {"pad", "<pad>"}};
}

// Residues need no spaces between them, since each is found as an added token.
void rebuild_esm(TokenizerSpec& spec) {
  const Vocabulary& vocabulary = spec.model.vocabulary;
  for (const char* role : {"cls", "eos", "unk", "pad", "mask"}) {
    spec.roles[role] = fmt::format("<{}>", role);
  }
  spec.model.unknown = "<unk>";
  spec.pre_tokenizer = split_step(R"([\s\x1c-\x1f]+)", "Removed");
  vocabulary.id_of("<cls>", "how a protein starts; other uses of vocab.txt are not supported");
  for (int32_t id = 0; id < vocabulary.size(); ++id) {
    spec.added.push_back({.content = std::string(vocabulary.token(id))});
  }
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

// What goes around a text, where tokenizer.json does not decide it.
void add_ends(Family family, const Value& settings, bool has_json, TokenizerSpec& spec) {
  const auto role = [&](const char* name, bool wanted = true) {
    return wanted && spec.roles.contains(name) ? Items{Value(spec.roles[name])} : Items();
  };
  if (family == Family::T5) {
    spec.prefix = {};
    spec.suffix = role("eos");
  } else if (family == Family::Whisper) {
    spec.prefix = {Value("<|startoftranscript|>"), Value("<|notimestamps|>")};
    spec.suffix = role("eos");
    for (AddedToken& token : spec.added) token.special = true;  // timestamps are not text
  } else if (family == Family::Esm) {
    spec.prefix = role("cls");
    spec.suffix = role("eos");
  } else if (!has_json) {
    spec.prefix = role("bos", settings.flag("add_bos_token", false));
    spec.suffix = role("eos", settings.flag("add_eos_token", false));
  }
}

}  // namespace

TokenizerSpec read_spec(const TokenizerFiles& files) {
  const Value settings = read_settings(files);
  if (settings.flag("split_special_tokens", false)) refuse("split_special_tokens is not supported");
  const Family family = find_family(files, settings);
  std::vector<AddedToken> listed = listed_tokens(files, settings);

  const bool has_json = files.contains("tokenizer.json") && family != Family::Esm;
  TokenizerSpec spec =
      has_json
          ? read_named(files, "tokenizer.json",
                       [](std::string_view json) { return read_tokenizer_json(parse_json(json)); })
          : read_legacy_files(files, family, settings, listed);
  if (has_json && !settings["added_tokens_decoder"].is_defined()) {
    listed.insert(listed.end(), spec.added.begin(), spec.added.end());
  }
  if (has_json && family != Family::AsWritten) spec.added.clear();
  std::stable_sort(listed.begin(), listed.end(),
                   [](const AddedToken& a, const AddedToken& b) { return a.id < b.id; });
  if (family == Family::Esm) rebuild_esm(spec);
  for (AddedToken& token : listed) {
    // A converted model prepends its space to each stretch between added tokens.
    if (!has_json && family == Family::AsWritten) token.normalized = false;
    spec.added.push_back(std::move(token));
  }

  if (family == Family::Llama) rebuild_llama(settings, spec);
  if (family == Family::T5) rebuild_t5(settings, has_json, spec);
  if (family == Family::Gpt2 || family == Family::Qwen2 || family == Family::Whisper) {
    rebuild_byte_level(family, settings, spec);
  }
  add_special_tokens(settings, spec);
  add_ends(family, settings, has_json, spec);
  spec.cleans_up_spaces = spec.model.type != ModelSpec::Type::Bpe &&
                          settings.flag("clean_up_tokenization_spaces", false);
  return spec;
}

}  // namespace shardtune::text
