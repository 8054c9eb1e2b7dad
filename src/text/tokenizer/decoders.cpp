#include <array>
#include <charconv>
#include <optional>

#include "core/error.h"
#include "core/text.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

using Tokens = std::vector<std::string>;

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content) {
  Rewriter changed(Piece{text});
  size_t done = 0;
  while (const auto match = pattern.find(text, done)) {
    changed.keep(done, match->begin);
    changed.put(content, match->begin, match->end);
    done = match->end;
  }
  changed.keep(done, text.size());
  return std::string(changed.piece().text);
}

// The bytes that a byte-level token spells. An added token may not be spelled that way.
std::string bytes_of(const std::string& token) {
  static const auto kBytes = [] {
    std::array<std::optional<char>, 0x144> bytes;
    for (int byte = 0; byte < 256; ++byte) bytes.at(char_of_byte(byte)) = static_cast<char>(byte);
    return bytes;
  }();
  std::string bytes;
  for (size_t i = 0; i < token.size();) {
    const Char next = char_at(token, i);
    const std::optional<char> byte = next.code < kBytes.size() ? kBytes[next.code] : std::nullopt;
    if (!byte) return token;
    bytes += *byte;
    i += next.size;
  }
  return bytes;
}

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += bytes_of(token);
  tokens = {repair_utf8(bytes)};
}

// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Tokens& tokens) {
  Tokens decoded;
  std::string bytes;
  const auto flush = [&] {
    if (!is_utf8(bytes)) {
      decoded.insert(decoded.end(), bytes.size(), std::string(kReplacementCharacter));
    } else if (!bytes.empty()) {
      decoded.push_back(bytes);
    }
    bytes.clear();
  };
  for (std::string& token : tokens) {
    if (const auto byte = fallback_byte(token)) {
      bytes += *byte;
    } else {
      flush();
      decoded.push_back(std::move(token));
    }
  }
  flush();
  tokens = std::move(decoded);
}

Decoder replace(const Pattern& pattern, const std::string& content, const std::string& in_first) {
  return [=](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = replace_all(tokens[i], pattern, i == 0 ? in_first : content);
    }
  };
}

Decoder strip(const std::string& content, int64_t start, int64_t stop) {
  if (content.empty()) refuse("a Strip decoder has no content");
  return [=](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int64_t i = 0; i < start && rest.starts_with(content); ++i) {
        rest.remove_prefix(content.size());
      }
      for (int64_t i = 0; i < stop && rest.ends_with(content); ++i) {
        rest.remove_suffix(content.size());
      }
      token = std::string(rest);
    }
  };
}

Decoder fuse(const std::string& separator) {
  return [=](Tokens& tokens) { tokens = {join(tokens, separator)}; };
}

Decoder join_word_pieces(const std::string& prefix, bool closes_up) {
  const Pattern needless_space = Pattern::regex(" (?=[.?!,]|n't|'(?:m|s|ve|re))");
  return [=](Tokens& tokens) {
    for (size_t i = 1; i < tokens.size(); ++i) {
      std::string& token = tokens[i];
      token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
      if (closes_up) token = replace_all(token, needless_space, "");
    }
  };
}

Decoder make_decoder(const Value& step) {
  const std::string& type = step["type"].string();
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return fuse("");
  if (type == "WordPiece")
    return join_word_pieces(step["prefix"].string(), step.flag("cleanup", true));
  if (type == "Replace") {
    const std::string& content = step["content"].string();
    return replace(Pattern::from_json(step["pattern"]), content, content);
  }
  if (type == "Metaspace") {
    return replace(Pattern::literal(step["replacement"].string()), " ",
                   prepend_scheme(step) == "never" ? " " : "");
  }
  if (type == "Strip") {
    return strip(step["content"].string(), step["start"].integer(), step["stop"].integer());
  }
  refuse("the decoder '{}' is not supported", type);
}

}  // namespace

std::vector<Decoder> make_decoders(const Value& decoder) {
  if (!decoder.is_set()) return {fuse(" ")};
  std::vector<Decoder> decoders;
  for (const Value& step : steps_of(decoder, "decoders")) decoders.push_back(make_decoder(step));
  return decoders;
}

}  // namespace shardtune::text
