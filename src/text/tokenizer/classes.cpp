#include "text/tokenizer/classes.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "text/json.h"
#include "text/tokenizer/components.h"

namespace shardtune::text {
namespace {

constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The file's vocabulary, in a model with the class's own settings.
void reset_model(ModelSpec& model, ModelSpec::Type type, bool byte_fallback) {
  if (model.type != type) refuse("the vocabulary is not of the kind that tokenizer_class names");
  model.unknown.reset();
  model.byte_fallback = byte_fallback;
  model.ignore_merges = false;
}

std::string unknown_token(const Value& settings, const char* fallback) {
  const Value& named = settings["unk_token"];
  return named.is_set() ? read_added_token(named, true).content : fallback;
}

// SentencePiece's BPE, with `strip` spaces taken from the start.
Value piece_decoder(int strip) {
  return parse_json(fmt::format(R"({{"type": "Sequence", "decoders": [
      {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}},
      {{"type": "ByteFallback"}}, {{"type": "Fuse"}},
      {{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}})",
                                strip));
}

void rebuild_llama(const Value& settings, TokenizerSpec& spec) {
  reset_model(spec.model, ModelSpec::Type::Bpe, true);
  const bool prefixed = settings.flag("add_prefix_space", true);
  const char* scheme = settings.flag("legacy", false) ? "always" : "first";
  spec.normalizer = {};
  spec.pre_tokenizer = parse_json(R"({"type": "Metaspace", "replacement": "▁", "split": false})")
                           .with("prepend_scheme", Value(prefixed ? scheme : "never"));
  spec.decoder = piece_decoder(prefixed ? 1 : 0);
  spec.roles = {{"bos", "<s>"}, {"eos", "</s>"}, {"unk", "<unk>"}};
}

void rebuild_gemma(const Value& settings, TokenizerSpec& spec) {
  reset_model(spec.model, ModelSpec::Type::Bpe, true);
  spec.model.unknown = unknown_token(settings, "<unk>");
  spec.model.fuse_unknown = true;
  spec.normalizer =
      parse_json(R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})");
  spec.pre_tokenizer = {};
  spec.decoder = piece_decoder(0);
  for (const char* role : {"bos", "eos", "unk", "pad", "mask"})
    spec.roles[role] = fmt::format("<{}>", role);
}

Value split_step(std::string_view regex, const char* behavior) {
  return parse_json(R"({"type": "Split"})")
      .with("pattern", Value(Entries{{Value("Regex"), Value(regex)}}))
      .with("behavior", Value(behavior));
}

void rebuild_byte_level(bool is_qwen, const Value& settings, TokenizerSpec& spec) {
  reset_model(spec.model, ModelSpec::Type::Bpe, false);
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

void rebuild_gpt2(const Value& settings, TokenizerSpec& spec) {
  rebuild_byte_level(false, settings, spec);
}
void rebuild_qwen2(const Value& settings, TokenizerSpec& spec) {
  rebuild_byte_level(true, settings, spec);
}

void give_robertas_roles(TokenizerSpec& spec) {
  spec.roles = {{"bos", "<s>"},   {"cls", "<s>"},   {"eos", "</s>"},   {"sep", "</s>"},
                {"unk", "<unk>"}, {"pad", "<pad>"}, {"mask", "<mask>"}};
}

void rebuild_roberta(const Value& settings, TokenizerSpec& spec) {
  rebuild_gpt2(settings, spec);
  give_robertas_roles(spec);
}

// SentencePiece's own rules, and words that are split at spaces first.
void rebuild_unigram(int32_t unknown_id, bool prefixed, TokenizerSpec& spec) {
  reset_model(spec.model, ModelSpec::Type::Unigram, false);
  spec.model.unknown = spec.model.vocabulary.token(unknown_id);
  for (const Value& step : steps_of(std::exchange(spec.normalizer, {}), "normalizers")) {
    if (step["type"] == "Precompiled") spec.normalizer = step;
  }
  spec.decoder = parse_json(R"({"type": "Metaspace", "replacement": "▁"})")
                     .with("prepend_scheme", Value(prefixed ? "always" : "never"));
  spec.pre_tokenizer =
      parse_json(R"({"type": "Sequence"})")
          .with("pretokenizers",
                Value(Items{parse_json(R"({"type": "WhitespaceSplit"})"), spec.decoder}));
}

void rebuild_xlm_roberta(const Value& settings, TokenizerSpec& spec) {
  constexpr int32_t kUnknownId = 3;
  rebuild_unigram(kUnknownId, settings.flag("add_prefix_space", true), spec);
  give_robertas_roles(spec);
}

void rebuild_bert(const Value& settings, TokenizerSpec& spec) {
  spec.model = {.type = ModelSpec::Type::WordPiece,
                .vocabulary = std::move(spec.model.vocabulary),
                .unknown = unknown_token(settings, "[UNK]")};
  spec.normalizer = parse_json(R"({"type": "BertNormalizer"})")
                        .with("handle_chinese_chars", settings["tokenize_chinese_chars"])
                        .with("strip_accents", settings["strip_accents"])
                        .with("lowercase", settings["do_lower_case"]);
  spec.pre_tokenizer = parse_json(R"({"type": "BertPreTokenizer"})");
  spec.decoder = parse_json(R"({"type": "WordPiece", "prefix": "##"})");
  for (const char* role : {"unk", "sep", "pad", "cls", "mask"})
    spec.roles[role] = fmt::format("[{}]", upper_case(role));
}

void rebuild_t5(const Value& settings, TokenizerSpec& spec) {
  constexpr int32_t kUnknownId = 2;
  constexpr int64_t kMaxSentinels = 100'000;
  rebuild_unigram(kUnknownId, true, spec);
  ModelSpec& model = spec.model;
  const int64_t count = settings["extra_ids"].is_set() ? settings["extra_ids"].integer() : 100;
  if (count < 0 || count > kMaxSentinels) refuse("extra_ids is {}", count);
  for (int64_t i = 0; i < count; ++i) {
    spec.added.push_back({.content = fmt::format("<extra_id_{}>", i), .special = true});
    if (spec.is_from_json) continue;  // whose vocabulary has them
    model.vocabulary.add(fmt::format("<extra_id_{}>", count - 1 - i), model.vocabulary.size());
    model.scores.push_back(0);
  }
  spec.roles = {{"eos", "</s>"}, {"unk", "<unk>"}, {"pad", "<pad>"}};
}

// Residues need no spaces between them, since each is found as an added token.
void begin_esm(TokenizerSpec& spec) {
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

void put_between(const char* first, const char* last, TokenizerSpec& spec) {
  spec.prefix = token_for(spec, first);
  spec.suffix = token_for(spec, last);
}

void end_as_bert(TokenizerSpec& spec) { put_between("cls", "sep", spec); }
void end_as_xlm_roberta(TokenizerSpec& spec) { put_between("bos", "eos", spec); }
void end_as_esm(TokenizerSpec& spec) { put_between("cls", "eos", spec); }
void end_as_t5(TokenizerSpec& spec) { put_between("", "eos", spec); }

void end_as_whisper(TokenizerSpec& spec) {
  spec.prefix = {Value("<|startoftranscript|>"), Value("<|notimestamps|>")};
  spec.suffix = token_for(spec, "eos");
  for (AddedToken& token : spec.added) token.special = true;  // timestamps are not text
}

constexpr auto kClasses = std::to_array<TokenizerClass>({
    {},
    {"Bert", "bert", OlderFiles::VocabLines, nullptr, rebuild_bert, end_as_bert},
    {"Esm", "esm", OlderFiles::VocabLines, begin_esm, nullptr, end_as_esm, false},
    {"Gemma", "gemma3 gemma3_text", OlderFiles::SentencePiece, nullptr, rebuild_gemma},
    {"GPT2", "gpt2 gpt_neo opt", OlderFiles::VocabAndMerges, nullptr, rebuild_gpt2},
    {"Llama", "", OlderFiles::SentencePiece, nullptr, rebuild_llama},
    {"Qwen2", "qwen3", OlderFiles::VocabAndMerges, nullptr, rebuild_qwen2},
    {"Roberta", "roberta", OlderFiles::VocabAndMerges, nullptr, rebuild_roberta, end_as_bert},
    {"T5", "t5", OlderFiles::SentencePiece, nullptr, rebuild_t5, end_as_t5},
    {"Whisper", "whisper", OlderFiles::VocabAndMerges, nullptr, rebuild_gpt2, end_as_whisper},
    {"XLMRoberta", "xlm-roberta", OlderFiles::SentencePiece, nullptr, rebuild_xlm_roberta,
     end_as_xlm_roberta},
});

// An empty name, or one that is not in the table, stands for the file as written.
std::string_view class_name(const TokenizerFiles& files, const Value& config,
                            const Value& settings) {
  const Value& model = config["model_type"];
  const Value& named =
      (settings["tokenizer_class"].is_set() ? settings : config)["tokenizer_class"];
  const auto json = files.find("tokenizer.json");
  // These families overrule the class that the folder names.
  for (const char* family :
       {"granite", "ministral3", "mistral", "mistral3", "modernbert", "phi3"}) {
    if (named.is_set() && model == family) return "";
  }
  if (model == "qwen2") return "Qwen2";
  if (named.is_set()) {
    const std::string_view name = named.string();
    const std::string_view stem = name.substr(0, name.find("Tokenizer"));
    const bool is_mislabelled =
        stem == "Llama" && json != files.end() && contains(json->second, R"("ByteLevel")");
    return is_mislabelled ? "" : stem;
  }
  for (const TokenizerClass& row : kClasses) {
    if (model.is_string() && std::ranges::count(split_words(row.model_types), model.string()) > 0)
      return row.name;
  }
  if (json != files.end() || files.contains("tokenizer.model")) return "";
  if (files.contains("spiece.model")) return "T5";
  return files.contains("vocab.json") ? "GPT2" : "Esm";
}

}  // namespace

const TokenizerClass& find_class(const TokenizerFiles& files, const Value& config,
                                 const Value& settings) {
  const auto* found =
      std::ranges::find(kClasses, class_name(files, config, settings), &TokenizerClass::name);
  return found != kClasses.end() ? *found : kClasses.front();
}

Items token_for(const TokenizerSpec& spec, const char* role) {
  const auto found = spec.roles.find(role);
  return found != spec.roles.end() ? Items{Value(found->second)} : Items();
}

}  // namespace shardtune::text
