// Text in, text out.

#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "data/encoding/padding.h"
#include "data/encoding/prompt.h"
#include "objectives/metrics/rouge.h"
#include "objectives/tasks/encoder_decoder.h"

namespace shardtune::objectives {
namespace {

using namespace data;

constexpr const char* kKeepHeadApart =
    "# Or Flan-T5's own head would be tied to the embedding.\n"
    "base._tied_weights_keys = base.all_tied_weights_keys";

class Seq2Seq final : public EncoderDecoder {
 public:
  using EncoderDecoder::EncoderDecoder;

  RowLayout layout() const override {
    return {.inputs = {"source", "prompt", "instruction", "text"},
            .targets = {"target", "completion", "output"},
            .labels = {"labels", "label"}};
  }

  void encode(const Context& context, const Row& row, Encoded& result) const override {
    const Settings& settings = context.settings();
    Example& example = result.example;
    std::optional<std::vector<int32_t>> labels;
    if (tokenized_input(row, settings) != nullptr) {
      example.source = read_tokenized(row, settings, {}).ids;
      if (context.must_cut(example.source.size(), settings.max_length, "max_length", result)) {
        example.source.resize(settings.max_length);
      }
      labels = given_labels(context, row);
      if (!settings.source_prefix.empty())
        result.note(Fate::Kept, "tokenized already, and so not given source_prefix");
    } else {
      const Cell& source = require(row, context.layout().inputs, "dataset_text_field");
      std::string text = text_kept_apart({.text = settings.source_prefix}, source, result);
      if (column_key(source.name) == "instruction") {
        const std::string input = optional_text(row, {"input"});
        if (!trim(input).empty()) text += "\n\n" + input;
      }
      if (trim(text).empty()) note_empty_prompt(result);
      example.source = context.encode_input(settings.source_prefix + text, result);
    }
    if (labels) {
      example.labels = std::move(*labels);
    } else {
      add_target(context, row, result);
    }
    shift_labels(context, 0, result);
    note_unused_label(context, row, result);
  }

  Bucket sizes(const Example& example) const override { return sizes_of(example, Predicts::Own); }

  void collate(const Example& example, Collator& batch) const override {
    batch.add_sequence({example.ids, example.labels}, Predicts::Own);
    batch.add_source(example.source);
  }

  Metrics score_texts(std::span<const Attempt> attempts) const override {
    Metrics means = metrics::rouge("", "");
    for (const Attempt& attempt : attempts) {
      const Metrics scores = metrics::rouge(attempt.reference, attempt.answer);
      for (size_t i = 0; i < means.size(); ++i) means[i].second += scores[i].second;
    }
    for (auto& [name, sum] : means) sum /= static_cast<double>(attempts.size());
    return means;
  }

  Json to_json(const Example& example) const override {
    return {{"input_ids", example.source},
            {"labels", example.labels},
            {"decoder_input_ids", example.ids}};
  }
};

}  // namespace

ObjectiveRow seq2seq() {
  return {.task = "seq2seq",
          .peft_task_type = "SEQ_2_SEQ_LM",
          .hub = {.model_class = "AutoModelForSeq2SeqLM", .for_added_tokens = kKeepHeadApart},
          .source = shardtune::Source::Text,
          .shared_keys =
              "max_length max_target_length target_field label_field label_mask_field "
              "source_prefix",
          .make = kMakerOf<Seq2Seq>};
}

}  // namespace shardtune::objectives
