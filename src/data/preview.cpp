#include "data/preview.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <span>

#include "core/json.h"
#include "data/readers/json.h"
#include "text/tokenizer.h"

namespace shardtune::data {
namespace {

std::string list_of(std::span<const int32_t> values) {
  return fmt::format("[{}]", fmt::join(values, ", "));
}

// Data should not be able to move the cursor or recolor the terminal.
std::string printable(std::string_view text) {
  std::string shown;
  for (const char c : text) {
    const bool control = (static_cast<uint8_t>(c) < ' ' && c != '\n' && c != '\t') || c == '\x7f';
    shown += control ? fmt::format("\\x{:02x}", static_cast<int>(c)) : std::string(1, c);
  }
  return shown;
}

class Printer {
 public:
  Printer(const Dataset& dataset, const Path& tokenizer_folder, bool color)
      : dataset_(dataset), color_(color) {
    if (Tokenizer::exists_in(tokenizer_folder)) tokenizer_ = Tokenizer::open(tokenizer_folder);
  }

  std::string marked(std::string_view text) const {
    return color_ ? fmt::format("\x1b[32m⟦{}⟧\x1b[0m", text) : fmt::format("⟦{}⟧", text);
  }

  std::string show(const Example& example) const {
    switch (dataset_.task()) {
      case Task::CausalLm:
        return marked_runs(example);
      case Task::SequenceClassification:
        return fmt::format("{}\nlabel: {}", text(example.ids), marked(label(example, 0)));
      case Task::TokenClassification:
        return labelled_tokens(example);
      default:
        return fmt::format("encoder: {}\ndecoder: {}{}",
                           example.audio.empty() ? text(example.source) : printable(example.audio),
                           text({example.ids.front()}), marked(text(example.labels)));
    }
  }

 private:
  std::string text(const std::vector<int32_t>& ids) const {
    return tokenizer_ ? printable(tokenizer_->decode(ids, Specials::With))
                      : fmt::format("{}", fmt::join(ids, " "));
  }

  std::string label(const Example& example, size_t at) const {
    const std::vector<std::string>& names = dataset_.findings().class_names;
    if (example.labels[at] == kIgnoredLabel) return "ignored";
    return names.empty() ? fmt::format("{}", example.target) : printable(names[example.labels[at]]);
  }

  // Each run is what decoding adds to the text before it, since a run alone may lose its space.
  std::string marked_runs(const Example& example) const {
    const auto trained = [&](size_t at) { return at > 0 && example.labels[at] != kIgnoredLabel; };
    std::string shown;
    std::string before;
    for (size_t start = 0, end = 0; start < example.ids.size(); start = end) {
      while (end < example.ids.size() && trained(end) == trained(start)) ++end;
      const std::string whole =
          text({example.ids.begin(), example.ids.begin() + static_cast<int64_t>(end)});
      auto added = std::mismatch(whole.begin(), whole.end(), before.begin(), before.end()).first;
      while (added != whole.begin() && added != whole.end() && continues_character(*added)) --added;
      const std::string run(added, whole.end());
      shown += trained(start) ? marked(run) : run;
      before = whole;
    }
    return shown;
  }

  std::string labelled_tokens(const Example& example) const {
    std::string shown;
    for (size_t at = 0; at < example.ids.size(); ++at) {
      shown += (at > 0 ? " " : "") + text({example.ids[at]});
      if (example.labels[at] != kIgnoredLabel) shown += marked(label(example, at));
    }
    return shown;
  }

  const Dataset& dataset_;
  bool color_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace

std::string example_json(const Dataset& dataset, int64_t index) {
  const Example example = dataset[index];
  std::string labels = list_of(example.labels);
  if (dataset.task() == Task::SequenceClassification) {
    labels = dataset.findings().num_labels == 1 ? fmt::format("{}", example.target)
                                                : fmt::format("{}", example.labels.front());
  }
  if (dataset.task() != Task::Seq2Seq && dataset.task() != Task::Speech) {
    return fmt::format(R"({{"input_ids": {}, "labels": {}}})", list_of(example.ids), labels);
  }
  const std::string input =
      dataset.task() == Task::Seq2Seq
          ? list_of(example.source)
          : fmt::format(R"({}, "audio": {})", list_of(example.ids), Json(example.audio).dump());
  return fmt::format(R"({{"input_ids": {}, "labels": {}, "decoder_input_ids": {}}})", input, labels,
                     list_of(example.ids));
}

std::string preview(const Dataset& dataset, const Path& tokenizer_folder, int64_t count,
                    bool color) {
  const Printer printer(dataset, tokenizer_folder, color);
  std::string shown =
      fmt::format("The model is trained on {}.\n", printer.marked("what is marked"));
  for (int64_t i = 0; i < std::min(count, dataset.size()); ++i) {
    const Sizes sizes = dataset.sizes(i);
    const int32_t source_tokens = dataset.task() == Task::Seq2Seq ? sizes.source_tokens : 0;
    shown +=
        fmt::format("\n--- example {} of {}: {} tokens, {} trained\n{}\n", i + 1, dataset.size(),
                    sizes.tokens + source_tokens, sizes.labels, printer.show(dataset[i]));
  }
  return shown;
}

}  // namespace shardtune::data
