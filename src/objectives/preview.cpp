#include "objectives/preview.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/utf8.h"
#include "objectives/summary.h"

namespace shardtune {

Printer::Printer(const Path& tokenizer_folder, bool color) : color_(color) {
  if (Tokenizer::exists_in(tokenizer_folder)) tokenizer_ = Tokenizer::open(tokenizer_folder);
}

// Data should not be able to move the cursor or recolor the terminal.
std::string Printer::printable(std::string_view text) {
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    // Terminals also obey U+0080 to U+009F.
    const bool is_wide_control =
        text[i] == '\xc2' && i + 1 < text.size() && static_cast<uint8_t>(text[i + 1]) < 0xa0;
    const auto byte = static_cast<uint8_t>(text[is_wide_control ? ++i : i]);
    const bool is_control =
        is_wide_control || (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7f;
    shown += is_control ? fmt::format("\\x{:02x}", byte) : std::string(1, text[i]);
  }
  return shown;
}

std::string Printer::text(std::span<const int32_t> ids) const {
  return tokenizer_ ? printable(tokenizer_->decode({ids.begin(), ids.end()}, Specials::With))
                    : fmt::format("{}", fmt::join(ids, " "));
}

std::string Printer::marked(std::string_view text) const {
  return color_ ? fmt::format("\x1b[32m⟦{}⟧\x1b[0m", text) : fmt::format("⟦{}⟧", text);
}

// Each run is what decoding adds to the text before it, since a run alone may lose its space.
std::string Printer::marked_runs(data::Sequence sequence) const {
  const auto trained = [&](size_t at) {
    return at > 0 && sequence.labels[at] != data::kIgnoredLabel;
  };
  std::string shown;
  std::string before;
  for (size_t start = 0, end = 0; start < sequence.ids.size(); start = end) {
    while (end < sequence.ids.size() && trained(end) == trained(start)) ++end;
    const std::string whole = text(sequence.ids.first(end));
    auto added = std::mismatch(whole.begin(), whole.end(), before.begin(), before.end()).first;
    while (added != whole.begin() && added != whole.end() && continues_character(*added)) --added;
    const std::string run(added, whole.end());
    shown += trained(start) ? marked(run) : run;
    before = whole;
  }
  return shown;
}

std::string Printer::tagged(const data::Example& example,
                            const std::function<std::string(int32_t)>& name_of) const {
  std::string shown;
  for (size_t at = 0; at < example.ids.size(); ++at) {
    shown += (at > 0 ? " " : "") + text(std::span(example.ids).subspan(at, 1));
    if (example.labels[at] != data::kIgnoredLabel)
      shown += marked(printable(name_of(example.labels[at])));
  }
  return shown;
}

std::string preview(const Objective& objective, const data::Dataset& dataset,
                    const Printer& printer, int64_t count) {
  std::string shown =
      fmt::format("The model is trained on {}.\n", printer.marked("what is marked"));
  for (int64_t i = 0; i < std::min(count, dataset.size()); ++i) {
    const Bucket sizes = dataset.sizes(i);
    const std::string trained =
        objective.sampled() != nullptr ? "" : fmt::format(", {} trained", sizes.labels);
    shown += fmt::format("\n--- example {} of {}: {} tokens{}\n{}\n", i + 1, dataset.size(),
                         text_tokens_in(sizes, objective.row()), trained,
                         objective.show(dataset[i], printer));
  }
  return shown;
}

}  // namespace shardtune
