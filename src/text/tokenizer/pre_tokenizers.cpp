#include <array>

#include "core/error.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// What becomes of the delimiters at which a text is split.
enum class Behavior : uint8_t { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

Behavior behavior_named(const std::string& name) {
  if (name == "Removed") return Behavior::Removed;
  if (name == "Isolated") return Behavior::Isolated;
  if (name == "MergedWithPrevious") return Behavior::MergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::MergedWithNext;
  if (name == "Contiguous") return Behavior::Contiguous;
  refuse("the split behavior '{}' is not supported", name);
}

bool stay_together(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::MergedWithPrevious:
      return !left_is_delimiter && right_is_delimiter;
    case Behavior::MergedWithNext:
      return left_is_delimiter && !right_is_delimiter;
    case Behavior::Contiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

// The matches are the delimiters or, if inverted, what lies between them is.
Stage split(Pattern pattern, Behavior behavior, bool invert = false) {
  return
      [pattern = std::move(pattern), behavior, invert](const Piece& piece, const PieceSink& sink) {
        size_t begin = 0;  // of the parts that are not yet passed on
        size_t end = 0;
        bool last_is_delimiter = false;
        const auto flush = [&] {
          if (behavior != Behavior::Removed || !last_is_delimiter) sink(piece.slice(begin, end));
          begin = end;
        };
        const auto add_part = [&](size_t part_end, bool is_delimiter) {
          if (part_end == end) return;
          if (!stay_together(behavior, last_is_delimiter, is_delimiter)) flush();
          end = part_end;
          last_is_delimiter = is_delimiter;
        };
        while (const auto match = pattern.find(piece.text, end)) {
          add_part(match->begin, invert);
          add_part(match->end, !invert);
        }
        add_part(piece.size(), invert);
        flush();
      };
}

void add_prefix_space(const Piece& piece, const PieceSink& sink) {
  Rewriter changed(piece);
  if (!piece.text.starts_with(' ')) changed.prepend(" ");
  changed.keep(0, piece.size());
  sink(changed.piece());
}

Stage spell_bytes() {
  std::array<std::string, 256> spellings;
  for (size_t byte = 0; byte < spellings.size(); ++byte) {
    append_utf8(spellings[byte], char_of_byte(byte));
  }
  return [spellings](const Piece& piece, const PieceSink& sink) {
    Rewriter changed(piece);
    size_t done = 0;
    for (size_t i = 0; i < piece.size(); ++i) {
      const std::string& spelling = spellings[static_cast<uint8_t>(piece.text[i])];
      if (spelling.size() == 1) continue;
      if (done < i) changed.keep(done, i);
      changed.put(spelling, i, i + 1);
      done = i + 1;
    }
    changed.keep(done, piece.size());
    sink(changed.piece());
  };
}

Stage mark_spaces(const std::string& mark, const std::string& scheme) {
  const bool always = scheme == "always";
  const bool first = scheme == "first";
  return [=](const Piece& piece, const PieceSink& sink) {
    const std::string_view text = piece.text;
    Rewriter changed(piece);
    const bool marked = text.starts_with(' ') || text.starts_with(mark);
    if (!marked && (always || (first && piece.at_start))) changed.prepend(mark);
    size_t done = 0;
    for (size_t space = 0; (space = text.find(' ', done)) != std::string_view::npos;) {
      changed.keep(done, space);
      done = space + 1;
      changed.put(mark, space, done);
    }
    changed.keep(done, text.size());
    sink(changed.piece());
  };
}

std::vector<Stage> stages_of(const Value& step) {
  const std::string& type = step["type"].string();
  std::vector<Stage> stages;
  if (type == "ByteLevel") {
    if (step.flag("add_prefix_space", true)) stages.emplace_back(add_prefix_space);
    if (step.flag("use_regex", true)) {
      stages.push_back(split(Pattern::regex(kGpt2Words), Behavior::Isolated));
    }
    stages.push_back(spell_bytes());
  } else if (type == "Metaspace") {
    const std::string& mark = step["replacement"].string();
    stages.push_back(mark_spaces(mark, prepend_scheme(step)));
    if (step.flag("split", true)) {
      stages.push_back(split(Pattern::literal(mark), Behavior::MergedWithNext));
    }
  } else if (type == "Split") {
    stages.push_back(split(Pattern::from_json(step["pattern"]),
                           behavior_named(step["behavior"].string()), step.flag("invert", false)));
  } else if (type == "Digits") {
    const bool each = step.flag("individual_digits", false);
    stages.push_back(split(Pattern::regex(each ? R"(\p{N})" : R"(\p{N}+)"), Behavior::Isolated));
  } else if (type == "Punctuation") {
    const Value& behavior = step["behavior"];
    stages.push_back(split(Pattern::regex(kPunctuation),
                           behavior_named(behavior.is_set() ? behavior.string() : "Isolated")));
  } else if (type == "WhitespaceSplit") {
    stages.push_back(split(Pattern::regex(R"(\s+)"), Behavior::Removed));
  } else if (type == "BertPreTokenizer") {
    stages.push_back(split(Pattern::regex(R"(\s+)"), Behavior::Removed));
    stages.push_back(split(Pattern::regex(kPunctuation), Behavior::Isolated));
  } else if (type == "Whitespace") {
    const std::string word = R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D})";
    stages.push_back(
        split(Pattern::regex("[" + word + "]+|[^" + word + "\\s]+"), Behavior::Removed, true));
  } else {
    refuse("the pre-tokenizer '{}' is not supported", type);
  }
  return stages;
}

}  // namespace

std::vector<Stage> make_pre_tokenizers(const Value& pre_tokenizer) {
  std::vector<Stage> stages;
  for (const Value& step : steps_of(pre_tokenizer, "pretokenizers")) {
    for (Stage& stage : stages_of(step)) stages.push_back(std::move(stage));
  }
  return stages;
}

}  // namespace shardtune::text
