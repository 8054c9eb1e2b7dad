#include "objectives/tasks/encoder_decoder.h"

#include <algorithm>

#include "data/encoding/columns.h"
#include "data/encoding/prompt.h"
#include "objectives/preview.h"

namespace shardtune::objectives {

using namespace data;

std::optional<std::vector<int32_t>> EncoderDecoder::given_labels(const Context& context,
                                                                 const Row& row) {
  const Settings& settings = context.settings();
  const Cell* cell = row.filled(context.layout().labels);
  if (cell == nullptr || !is_list(*cell)) return std::nullopt;
  std::vector<int32_t> labels = integers_of(*cell);
  if (!settings.label_mask_field.empty()) {
    apply_mask(require(row, {settings.label_mask_field}, "label_mask_field"), labels);
  }
  while (labels.size() > 1 && labels.back() == kIgnoredLabel) labels.pop_back();
  if (labels.empty()) refuse("`{}` is an empty list", cell->name);
  return labels;
}

void EncoderDecoder::add_target(const Context& context, const Row& row, Encoded& result) {
  const Names names = context.layout().targets;
  Example& example = result.example;
  if (context.predicting()) {
    example.reference = optional_text(row, names);
    return;
  }
  if (!context.settings().label_mask_field.empty()) {
    throw SettingsError("label_mask_field needs `labels` as a list of ids, but the target is text");
  }
  example.reference = text_of(require(row, names, "target_field"));
  if (trim(example.reference).empty()) note_empty_answer(result);
  const std::vector<int32_t> ids =
      context.encode_known(context.up_to_end(example.reference), result);
  example.labels.insert(example.labels.end(), ids.begin(), ids.end());
  result.end_id = context.end_id();
  if (ids.empty() || ids.back() != context.end_id()) example.labels.push_back(context.end_id());
}

// The decoder's input is its start token and then the labels, so the labels must not hold it too.
void EncoderDecoder::shift_labels(const Context& context, size_t prompt_labels,
                                  Encoded& result) const {
  const Settings& settings = context.settings();
  Example& example = result.example;
  if (!model().decoder_start_id) {
    throw SettingsError("the model's config.json has no decoder_start_token_id");
  }
  example.ids = {*model().decoder_start_id};
  for (const int32_t label : example.labels) {
    example.ids.push_back(label == kIgnoredLabel ? model().pad_id.value_or(0) : label);
  }
  example.prompt = example.ids;
  example.prompt.resize(prompt_labels + 1);
  if (context.predicting()) {
    example.ids = example.prompt;
    example.labels.assign(example.ids.size(), kIgnoredLabel);
    return;
  }
  const int64_t limit = settings.max_target_length;
  if (context.must_cut(example.labels.size(), limit, "max_target_length", result)) {
    example.labels.resize(limit);
  }
  example.ids.resize(example.labels.size());
}

std::string EncoderDecoder::show(const Example& example, const Printer& printer) const {
  return fmt::format(
      "encoder: {}\ndecoder: {}{}",
      example.audio.empty() ? printer.text(example.source) : Printer::printable(example.audio),
      printer.text(std::span(example.ids).first(1)), printer.marked(printer.text(example.labels)));
}

}  // namespace shardtune::objectives
