#include "core/error.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

std::string decode_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find('='))) {
    const size_t digit = kDigits.find(letter);
    if (digit == std::string_view::npos) refuse("precompiled_charsmap is not base64");
    bits = bits << 6 | digit;
    count += 6;
    if (count >= 8) {
      count -= 8;
      bytes += static_cast<char>(bits >> count);
    }
  }
  return bytes;
}

// Calls rewrite(changed, begin, end) in place of each match.
template <typename Rewrite>
Stage at_matches(Pattern pattern, Rewrite rewrite) {
  return [pattern = std::move(pattern), rewrite](const Piece& piece, const PieceSink& sink) {
    Rewriter changed(piece);
    size_t done = 0;
    while (const auto match = pattern.find(piece.text, done)) {
      changed.keep(done, match->begin);
      rewrite(changed, match->begin, match->end);
      done = match->end;
    }
    changed.keep(done, piece.size());
    sink(changed.piece());
  };
}

Stage replace(Pattern pattern, std::string content) {
  return at_matches(std::move(pattern),
                    [content = std::move(content)](Rewriter& changed, size_t begin, size_t end) {
                      changed.put(content, begin, end);
                    });
}

Stage prepend(std::string prefix) {
  return [prefix = std::move(prefix)](const Piece& piece, const PieceSink& sink) {
    Rewriter changed(piece);
    changed.prepend(prefix);
    changed.keep(0, piece.size());
    sink(changed.piece());
  };
}

Stage strip(bool left, bool right) {
  return [=](const Piece& piece, const PieceSink& sink) {
    const std::string_view rest = left ? strip_left(piece.text, is_space) : piece.text;
    const size_t begin = piece.size() - rest.size();
    sink(piece.slice(begin, begin + (right ? strip_right(rest, is_space) : rest).size()));
  };
}

void lowercase(const Piece& piece, const PieceSink& sink) {
  Rewriter changed(piece);
  for (size_t begin = 0, end = 0; begin < piece.size(); begin = end) {
    end += char_at(piece.text, begin).size;
    changed.put(to_lower(piece.text.substr(begin, end - begin)), begin, end);
  }
  sink(changed.piece());
}

void add_bert_stages(const Value& step, std::vector<Stage>& stages) {
  constexpr std::string_view kUnprintable = R"([\x{FFFD}\p{Cf}\p{Co}]|(?![\t\n\r])\p{Cc})";
  constexpr std::string_view kIdeograph =
      R"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF})"
      R"(\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])";
  if (step.flag("clean_text", true)) {
    stages.push_back(replace(Pattern::regex(kUnprintable), ""));
    stages.push_back(replace(Pattern::regex(R"([^\S ])"), " "));
  }
  if (step.flag("handle_chinese_chars", true)) {
    stages.push_back(
        at_matches(Pattern::regex(kIdeograph), [](Rewriter& changed, size_t begin, size_t end) {
          changed.put(" ", begin, end);
          changed.keep(begin, end);
          changed.put(" ", begin, end);
        }));
  }
  const bool lowers = step.flag("lowercase", true);
  if (step.flag("strip_accents", lowers)) {
    stages.push_back(unicode_normalizer("NFD"));
    stages.push_back(replace(Pattern::regex(R"(\p{Mn})"), ""));
  }
  if (lowers) stages.emplace_back(lowercase);
}

Stage make_normalizer(const Value& step) {
  const std::string& type = step["type"].string();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return unicode_normalizer(type);
  }
  if (type == "Replace") {
    return replace(Pattern::from_json(step["pattern"]), step["content"].string());
  }
  if (type == "Prepend") return prepend(step["prepend"].string());
  if (type == "Strip") return strip(step.flag("strip_left", true), step.flag("strip_right", true));
  if (type == "Lowercase") return lowercase;
  if (type == "Precompiled") {
    // A SentencePiece model holds the bytes themselves.
    if (step["bytes"].is_set()) return precompiled_normalizer(step["bytes"].string());
    return precompiled_normalizer(decode_base64(step["precompiled_charsmap"].string()));
  }
  refuse("the normalizer '{}' is not supported", type);
}

}  // namespace

std::vector<Stage> make_normalizers(const Value& normalizer) {
  std::vector<Stage> stages;
  for (const Value& step : steps_of(normalizer, "normalizers")) {
    if (step["type"] == "BertNormalizer") {
      add_bert_stages(step, stages);
    } else {
      stages.push_back(make_normalizer(step));
    }
  }
  return stages;
}

}  // namespace shardtune::text
