// BERT's task: some tokens are hidden, and predicted from the rest.
//
// An example whose masks are still to be drawn has the mask's id as its `target`, and a label on
// each token that may be chosen. Any other is used as it is.

#include <algorithm>
#include <cmath>

#include "core/hash.h"
#include "core/random.h"
#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "objectives/preview.h"
#include "objectives/tasks/language_model.h"
#include "objectives/tasks/whole_input.h"

namespace shardtune::objectives {
namespace {

using namespace data;

constexpr float kAlreadyMasked = -1;
// Of the chosen tokens. The rest stay as they are.
constexpr float kHiddenShare = 0.8F;
constexpr float kReplacedShare = 0.1F;

constexpr const char* kResizeBias =
    R"py(if base.config.model_type == "esm":  # whose bias is not resized
    bias = base.lm_head.bias
    bias.data = torch.nn.functional.pad(bias.data, (0, {} - len(bias))))py";

Json tokens_json(const std::vector<int32_t>& ids, const Tokenizer* tokenizer) {
  if (tokenizer == nullptr) return ids;
  Json tokens = Json::array();
  for (const int32_t id : ids) tokens.push_back(tokenizer->decode({id}, Specials::With));
  return tokens;
}

class MaskedLm final : public LanguageModel {
 public:
  using LanguageModel::LanguageModel;

  RowLayout layout() const override {
    return {.inputs = {"text", "sequence"}, .others = {"labels"}};
  }

  std::string identity(const data::Context& context, const Survey& survey) const override {
    return fmt::format("{} {} {}", Objective::identity(context, survey), settings().mlm_probability,
                       model().mask_id.value_or(-1));
  }

  void encode(const data::Context& context, const Row& row, Encoded& result) const override {
    Example& example = result.example;
    example.target = kAlreadyMasked;
    const Cell* labels = row.filled({"labels"});
    if (labels != nullptr && tokenized_input(row, settings()) != nullptr && !context.predicting()) {
      Tokenized tokens = read_tokenized(row, settings(), integers_of(*labels));
      example.ids = std::move(tokens.ids);
      example.labels = std::move(tokens.labels);
      if (example.labels == example.ids)
        refuse("its labels are its input_ids, so nothing is hidden; remove the labels");
      cut_tokenized(context, result);
      example.labels.resize(example.ids.size());
      return;
    }

    encode_whole_input(context, row, result);
    const int32_t mask = mask_id(context);
    if (context.predicting()) {
      if (std::ranges::count(example.ids, mask) == 0) refuse("it has no mask token to fill in");
      for (const int32_t id : example.ids) example.labels.push_back(id == mask ? 0 : kIgnoredLabel);
      return;
    }
    note_unused_label(context, row, result);
    example.target = static_cast<float>(mask);
    for (const int32_t id : example.ids) {
      const bool is_special = context.has_tokenizer() ? context.tokenizer().is_special(id)
                                                      : id == mask || id == model().pad_id;
      example.labels.push_back(is_special ? kIgnoredLabel : id);
    }
  }

  // The count of chosen tokens is fixed, so that a step's size is known before it is drawn.
  Bucket sizes(const Example& example) const override {
    Bucket sizes = sizes_of(example, Predicts::Own);
    if (example.target == kAlreadyMasked || sizes.labels == 0) return sizes;
    sizes.labels = std::max<int64_t>(
        std::llround(settings().mlm_probability * static_cast<double>(sizes.labels)), 1);
    return sizes;
  }

  Example synthesize(uint64_t key, int64_t prompt_length) const override {
    Example example = Objective::synthesize(key, prompt_length);
    example.target = static_cast<float>(model().mask_id.value_or(0));
    return example;
  }

  void collate(const Example& example, Collator& batch) const override {
    const Example drawn = masked(example, batch.draws());
    batch.add_sequence({drawn.ids, drawn.labels}, Predicts::Own);
  }

  Json describe(std::span<const float> ids, const Tokenizer* tokenizer) const override {
    return {{"prediction", tokens_json({ids.begin(), ids.end()}, tokenizer)}};
  }

  Json reference(const Example& example, const Tokenizer* tokenizer) const override {
    std::vector<int32_t> hidden = masked(example).labels;
    std::erase(hidden, kIgnoredLabel);
    return tokens_json(hidden, tokenizer);
  }

  std::string show(const Example& example, const Printer& printer) const override {
    return printer.tagged(masked(example), [&](int32_t id) { return printer.text({&id, 1}); });
  }

  Json to_json(const Example& example) const override {
    return Objective::to_json(masked(example));
  }

 private:
  int32_t mask_id(const data::Context& context) const {
    const std::optional<int32_t> id =
        context.has_tokenizer() ? context.tokenizer().special_id("mask") : model().mask_id;
    if (id) return *id;
    throw SettingsError(
        "the model has no mask token; set mask_token in tokenizer_config.json, or "
        "give rows of input_ids that are masked already, with labels");
  }

  // Without `draws` the masks follow from the tokens, so every evaluation has the same ones.
  Example masked(const Example& example, std::optional<uint64_t> draws = {}) const {
    if (example.target == kAlreadyMasked) return example;
    const uint64_t key =
        draws ? *draws : hash_bytes(example.ids.data(), example.ids.size() * sizeof(int32_t));
    std::vector<size_t> open;
    for (size_t at = 0; at < example.labels.size(); ++at) {
      if (example.labels[at] != kIgnoredLabel) open.push_back(at);
    }
    Example drawn{example.ids, std::vector(example.ids.size(), kIgnoredLabel)};
    const int64_t count = sizes(example).labels;
    for (int64_t turn = 0; turn < count; ++turn) {
      const uint64_t own = random_bits(key, turn);
      std::swap(open[turn], open[turn + random_bits(own, 0) % (open.size() - turn)]);
      int32_t& id = drawn.ids[open[turn]];
      drawn.labels[open[turn]] = id;
      const float fate = random_uniform(own, 1);
      if (fate < kHiddenShare) {
        id = static_cast<int32_t>(example.target);
      } else if (fate < kHiddenShare + kReplacedShare) {
        id = static_cast<int32_t>(random_bits(own, 2) % model().vocabulary);
      }
    }
    return drawn;
  }
};

}  // namespace

ObjectiveRow masked_lm() {
  return {.task = "masked_lm",
          .peft_task_type = "",
          .hub = {.pipeline = "fill-mask",
                  .model_class = "AutoModelForMaskedLM",
                  .head = "decoder cls.predictions.decoder lm_head.decoder",
                  .for_added_tokens = kResizeBias},
          .head = Head::Masked,
          .shared_keys = "max_length mlm_probability",
          .make = kMakerOf<MaskedLm>};
}

}  // namespace shardtune::objectives
