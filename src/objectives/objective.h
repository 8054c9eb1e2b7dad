#pragma once
// What is learned and how it is scored: from a row to examples, from those to a micro-batch, from
// hidden states to a loss, and from results to metrics. It knows no device, rank or plan.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include "core/choices.h"
#include "core/json.h"
#include "data/encoding/encoder.h"
#include "data/order.h"
#include "graph/results.h"
#include "objectives/collator.h"
#include "objectives/examples.h"
#include "objectives/metrics/metrics.h"
#include "objectives/metrics/tally.h"
#include "objectives/table.h"

namespace shardtune {

class Network;
class Printer;
class SampledObjective;
class Tokenizer;

// All that an objective is made from.
struct Brief {
  const ObjectiveRow& row;
  ModelFacts model;
  data::Settings data;
  std::map<std::string, std::string> values;  // of the row's keys, where they were given
  Path model_folder;
  rewards::Settings rewards;
  // Of what is sampled, and of the prompts that stand in where there are no rows.
  double temperature = kUsualTemperature;
  std::optional<int64_t> max_new_tokens;
  int64_t prompt_length = 0;

  // Nothing for a key that has no default and was not given.
  std::optional<double> number(const Key& key) const;
  template <typename T>
  T choice(const Key& key, Choices<T> choices) const {
    return value_for(choices, text(key)).value();
  }
  std::string_view text(const Key& key) const;
};

// Numbers that belong to a whole global batch. Each becomes a column, with a row for each segment.
using Constants = std::map<std::string, float>;

// Collective. Runs examples forward, without dropout, and tallies them over all ranks.
using Measure = std::function<Tally(const Examples&, const Constants&)>;

// A generated text, beside the one that the row has.
struct Attempt {
  std::string reference;
  std::string answer;
  std::string prompt;  // what the answer continues, with its markers
};

class Objective : public data::Encoder {
 public:
  explicit Objective(Brief brief) : brief_(std::move(brief)) {}

  const ObjectiveRow& row() const { return brief_.row; }
  // Null unless the examples are the model's own completions of the rows.
  virtual const SampledObjective* sampled() const { return nullptr; }
  virtual bool has_reference() const { return row().uses("ref_adapter"); }
  std::string identity(const data::Context& context, const data::Survey& survey) const override;

  // Fills in the settings that a whole dataset decides. It may be empty.
  virtual void settle(const data::Dataset& /*dataset*/, data::Settings& /*settings*/) const {}

  // Batches.
  virtual int64_t sequences_per_example() const { return 1; }
  // An example's share of the number that the loss is divided by.
  virtual int64_t terms_of(const Bucket& sizes) const { return sizes.labels; }
  // Holds any one example that the settings allow.
  virtual Bucket largest() const;
  // For planning: what is trained on in the place of a dataset's examples.
  virtual Examples as_trained(const Examples& examples) const { return examples; }
  // A step's items of a dataset, as indices of those.
  virtual std::vector<data::Item> items_as_trained(const std::vector<data::Item>& items) const {
    return items;
  }
  // The sizes that a row is planned with where there is no dataset.
  virtual Bucket largest_row() const { return largest(); }
  // A random example of full length, of which `prompt_length` tokens are a prompt.
  virtual data::Example synthesize(uint64_t key, int64_t prompt_length) const;
  // Looks at a whole global batch, or a whole evaluation, before any of its loss is computed.
  virtual Constants survey(const Examples& /*examples*/, const Measure& /*measure*/) const {
    return {};
  }
  // Widens limits that hold each example, to hold each that survey() may measure.
  virtual Bucket with_room_to_survey(const Bucket& limits) const { return limits; }
  virtual void collate(const data::Example& example, Collator& batch) const = 0;

  // Adds the loss to the model's graph, and names its results; see programs.h.
  virtual void build(const Network& network) const = 0;

  // Scores. An empty tally, and no attempts, give every name with a value that is not a number.
  virtual void count(const MicroBatch& batch, const Results& results, Tally& tally) const = 0;
  virtual Metrics metrics(const Tally& tally) const = 0;  // "loss" first
  // Whether a metric is left out of the lines that a run prints.
  virtual bool is_detail(std::string_view /*metric*/) const { return false; }
  virtual Metrics score_texts(std::span<const Attempt> /*attempts*/) const { return {}; }

  // A classifier's scores by class, and its confusion matrix. Null for any other objective.
  virtual Json by_class(const Tally& /*tally*/) const { return {}; }

  // `predict` decodes if this is true, and else describes an example's outputs: for each of its
  // labels a classifier's logits, or else the likeliest token.
  bool generates() const { return row().head == Head::Vocabulary; }
  virtual int64_t usual_new_tokens() const;
  int64_t max_new_tokens() const { return brief_.max_new_tokens.value_or(usual_new_tokens()); }
  // The same, or fewer if the model's positions end first.
  int64_t new_tokens_after(int64_t prompt_length) const;
  // Whether special tokens, such as those around a tool call, are part of what `predict` writes.
  virtual bool answers_have_markers() const { return true; }
  // The token that a sequence classifier passes over at the end. Any `tokenizer` here may be null.
  virtual std::optional<int32_t> pad_id(const Tokenizer* /*tokenizer*/) const {
    return model().pad_id;
  }
  virtual Json describe(std::span<const float> outputs, const Tokenizer* tokenizer) const;
  // What that prediction should be; null if nothing says.
  virtual Json reference(const data::Example& /*example*/, const Tokenizer* /*tokenizer*/) const {
    return {};
  }

  // For `preview`: marked for people, and as transformers or TRL would take it.
  virtual std::string show(const data::Example& example, const Printer& printer) const = 0;
  virtual Json to_json(const data::Example& example) const;

 protected:
  static std::vector<int32_t> random_ids(uint64_t key, int64_t count, int64_t bound);

  const Brief& brief() const { return brief_; }
  const ModelFacts& model() const { return brief_.model; }
  const data::Settings& settings() const { return brief_.data; }

 private:
  Brief brief_;
};

// For ObjectiveRow::make.
template <typename T>
inline constexpr ObjectiveMaker kMakerOf{
    [](const Brief& brief) -> std::unique_ptr<Objective> { return std::make_unique<T>(brief); },
    std::is_base_of_v<SampledObjective, T>};

// `dropout` is for training.
MicroBatch make_batch(const Objective& objective, const Examples& examples,
                      std::span<const int64_t> indices, const Constants& constants = {},
                      std::optional<uint64_t> dropout = std::nullopt);

}  // namespace shardtune
