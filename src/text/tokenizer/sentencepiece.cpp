// SentencePiece models, converted as transformers converts them. The SentencePiece library itself
// would give other ids around added tokens and spaces, and only a few fields are needed.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "text/json.h"
#include "text/tokenizer/spec.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

[[noreturn]] void refuse_model() { refuse("it is not a SentencePiece model, or is cut short"); }

// The fields of one protocol-buffer message.
class Message {
 public:
  explicit Message(std::string_view bytes) : rest_(bytes) {
    while (!rest_.empty()) {
      const uint64_t tag = take_varint();
      Field field{.number = tag >> 3};
      const uint64_t wire_type = tag & 7;
      if (wire_type == 0) {
        field.integer = take_varint();
      } else if (wire_type == 2) {
        field.bytes = take(take_varint());
      } else if (wire_type == 1 || wire_type == 5) {
        const std::string_view fixed = take(wire_type == 1 ? 8 : 4);
        std::memcpy(&field.integer, fixed.data(), fixed.size());
      } else {
        refuse_model();
      }
      fields_.push_back(field);
    }
  }

  uint64_t integer(uint64_t number, uint64_t otherwise) const {
    for (const Field& field : fields_) {
      if (field.number == number) otherwise = field.integer;
    }
    return otherwise;
  }
  std::vector<std::string_view> repeated(uint64_t number) const {
    std::vector<std::string_view> values;
    for (const Field& field : fields_) {
      if (field.number == number) values.push_back(field.bytes);
    }
    return values;
  }
  std::string_view bytes(uint64_t number) const {
    const std::vector<std::string_view> values = repeated(number);
    return values.empty() ? std::string_view() : values.back();
  }

 private:
  struct Field {
    uint64_t number = 0;
    uint64_t integer = 0;
    std::string_view bytes;
  };

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) refuse_model();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  uint64_t take_varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    refuse_model();
  }

  std::string_view rest_;
  std::vector<Field> fields_;
};

// Field numbers, from sentencepiece_model.proto.
enum ModelField : uint8_t { kPieces = 1, kTrainer = 2, kNormalizer = 3 };
enum PieceField : uint8_t { kText = 1, kScore = 2, kType = 3 };
enum TrainerField : uint8_t { kModelType = 3, kByteFallback = 35, kUnk = 40, kBos = 41, kEos = 42 };
enum NormalizerField : uint8_t {
  kCharsmap = 2,
  kDummyPrefix = 3,
  kTrimSpaces = 4,
  kMarkSpaces = 5
};
enum ModelType : uint8_t { kUnigram = 1, kBpe = 2 };
enum PieceType : uint8_t { kNormal = 1, kControl = 3, kUserDefined = 4 };

// Every way to make a piece from two others, best score first or else in the order of the ids.
void derive_merges(ModelSpec& model, const std::vector<uint64_t>& types, bool by_id) {
  const auto is_normal = [&](std::string_view token) {
    const std::optional<int32_t> id = model.vocabulary.find(token);
    return id && types[*id] == kNormal;
  };
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < model.vocabulary.size(); ++id) {
    if (types[id] == kNormal) ids.push_back(id);
  }
  if (!by_id) {
    std::stable_sort(ids.begin(), ids.end(),
                     [&](int32_t a, int32_t b) { return model.scores[a] > model.scores[b]; });
  }
  for (const int32_t id : ids) {
    const std::string_view token = model.vocabulary.token(id);
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (is_normal(token.substr(0, cut)) && is_normal(token.substr(cut))) {
        model.merges.emplace_back(token.substr(0, cut), token.substr(cut));
      }
    }
  }
}

Value sequence(const char* key, Items steps) {
  return parse_json(R"({"type": "Sequence"})").with(key, Value(std::move(steps)));
}

Value replace_step(const char* regex, const char* content) {
  return parse_json(fmt::format(
      R"({{"type": "Replace", "pattern": {{"Regex": "{}"}}, "content": "{}"}})", regex, content));
}

Value read_normalizer(const Message& rules, bool legacy) {
  Items steps;
  if (!rules.bytes(kCharsmap).empty()) {
    steps.push_back(
        parse_json(R"({"type": "Precompiled"})").with("bytes", Value(rules.bytes(kCharsmap))));
  }
  if (rules.integer(kTrimSpaces, 1) != 0) {
    steps.push_back(replace_step(R"(\\A +|(?<! ) +\\z)", ""));
    steps.push_back(replace_step(" {2,}", " "));
  }
  if (rules.integer(kMarkSpaces, 1) != 0) steps.push_back(replace_step(" ", "▁"));
  if (rules.integer(kDummyPrefix, 1) != 0 && legacy) steps.push_back(replace_step(R"(\\A▁)", "▁▁"));
  return sequence("normalizers", std::move(steps));
}

// Matches any of the words, the longest first.
Value isolate_step(std::vector<std::string_view> words) {
  std::stable_sort(words.begin(), words.end(), [](auto a, auto b) { return a.size() > b.size(); });
  std::string regex;
  for (const std::string_view word : words) {
    if (!regex.empty()) regex += '|';
    for (const char letter : word) {
      if (std::ispunct(static_cast<uint8_t>(letter)) != 0) regex += '\\';
      regex += letter;
    }
  }
  return parse_json(R"({"type": "Split", "behavior": "Isolated"})")
      .with("pattern", Value(Entries{{Value("Regex"), Value(regex)}}));
}

void add_components(const Message& rules, const std::vector<std::string_view>& user_defined,
                    bool legacy, TokenizerSpec& spec) {
  Items splitters;
  Items decoders = {replace_step("▁", " "), parse_json(R"({"type": "ByteFallback"})"),
                    parse_json(R"({"type": "Fuse"})")};
  if (rules.integer(kDummyPrefix, 1) != 0) {
    splitters.push_back(parse_json(R"({"type": "Metaspace", "replacement": "▁", "split": false})")
                            .with("prepend_scheme", Value(legacy ? "always" : "first")));
    decoders.push_back(parse_json(R"({"type": "Strip", "content": " ", "start": 1, "stop": 0})"));
  }
  if (!user_defined.empty()) splitters.push_back(isolate_step(user_defined));
  spec.normalizer = read_normalizer(rules, legacy);
  spec.pre_tokenizer = sequence("pretokenizers", std::move(splitters));
  spec.decoder = sequence("decoders", std::move(decoders));
}

void read_trainer(const Message& trainer, TokenizerSpec& spec) {
  const uint64_t type = trainer.integer(kModelType, kUnigram);
  if (type != kUnigram && type != kBpe) {
    refuse("SentencePiece word and character models are not supported");
  }
  spec.model.type = type == kBpe ? ModelSpec::Type::Bpe : ModelSpec::Type::Unigram;
  spec.model.fuse_unknown = true;
  spec.model.byte_fallback = trainer.integer(kByteFallback, 0) != 0;
  for (const auto& [role, field] : {std::pair("unk", kUnk), {"bos", kBos}, {"eos", kEos}}) {
    const auto id = static_cast<int32_t>(trainer.integer(field, field - kUnk));
    const std::string_view token = spec.model.vocabulary.token(id);
    if (!token.empty()) spec.roles[role] = token;
    if (field == kUnk && !token.empty()) spec.model.unknown = token;
  }
}

}  // namespace

TokenizerSpec read_sentencepiece(std::string_view bytes, const SentencePieceOptions& options) {
  constexpr size_t kMaxPieceBytes = 8000;  // SentencePiece's own limit
  const Message file(bytes);
  std::map<int32_t, std::string_view> names;
  for (const AddedToken& token : options.renamed) names[token.id] = token.content;

  TokenizerSpec spec;
  std::vector<uint64_t> types;
  std::vector<std::string_view> user_defined;
  for (const std::string_view entry : file.repeated(kPieces)) {
    const Message piece(entry);
    const int32_t id = spec.model.vocabulary.size();
    const std::string_view token = names.contains(id) ? names[id] : piece.bytes(kText);
    const auto score = std::bit_cast<float>(static_cast<uint32_t>(piece.integer(kScore, 0)));
    if (!is_utf8(token) || token.size() > kMaxPieceBytes || std::isnan(score)) refuse_model();
    spec.model.vocabulary.add(token, id);
    spec.model.scores.push_back(score);
    types.push_back(piece.integer(kType, kNormal));
    const bool is_user_defined = types.back() == kUserDefined;
    if (is_user_defined) user_defined.push_back(token);
    if (types.back() == kControl || (is_user_defined && options.as_llama)) {
      spec.added.push_back({.content = std::string(token), .special = !is_user_defined});
    }
  }
  if (types.empty()) refuse_model();

  read_trainer(Message(file.bytes(kTrainer)), spec);
  if (spec.model.type == ModelSpec::Type::Bpe) derive_merges(spec.model, types, options.as_llama);
  spec.model.ignore_merges = !user_defined.empty();
  add_components(Message(file.bytes(kNormalizer)), user_defined, options.legacy, spec);
  return spec;
}

}  // namespace shardtune::text
