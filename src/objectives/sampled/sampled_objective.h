#pragma once
// An objective whose examples are sampled. A row gives only a prompt; the model completes it
// several times, rewards score the completions, and those are what a step trains on.

#include <vector>

#include "objectives/objective.h"
#include "objectives/sampled/rollout.h"

namespace shardtune {

extern const Key kNumGenerations;
extern const Key kNumIterations;

// The examples that a rollout gives.
struct Lesson {
  std::vector<data::Example> examples;  // one for each episode; its target is the advantage
  std::vector<int64_t> to_run;          // those that the loss or a metric needs
  int64_t terms = 0;                    // of the loss, whichever examples are run
  Tally tally;                          // what is known without running any
  bool has_signal = false;              // whether any reward favours one example over another
};

// Which examples are run: all that have a label, or only those that can have a gradient.
enum class Coverage : uint8_t { Whole, Gradient };

class SampledObjective : public Objective {
 public:
  explicit SampledObjective(const Brief& brief);

  const SampledObjective* sampled() const final { return this; }
  int64_t samples_per_prompt() const { return samples_; }
  int64_t steps_per_rollout() const { return steps_; }

  // A dataset's examples are prompts, and so are those of synthesize().
  data::RowLayout layout() const final;
  std::string identity(const data::Context& context, const data::Survey& survey) const final;
  void encode(const data::Context& context, const data::Row& row,
              data::Encoded& result) const final;
  Bucket sizes(const data::Example& example) const final;
  data::Example synthesize(uint64_t key, int64_t prompt_length) const final;
  std::string show(const data::Example& example, const Printer& printer) const final;
  Json to_json(const data::Example& example) const final;

  // Each prompt's group of random completions, which are as long as any can be.
  Examples as_trained(const Examples& prompts) const final;
  std::vector<data::Item> items_as_trained(const std::vector<data::Item>& prompts) const final;
  Bucket largest() const final;
  Bucket largest_row() const final;
  int64_t longest_prompt() const;
  int64_t usual_new_tokens() const final;

  virtual Lesson lesson_of(const Rollout& rollout, Coverage coverage) const = 0;
  // Moves what later steps need to know of this one from its tally into the rollout.
  virtual void remember(Tally& tally, Rollout& rollout) const = 0;

 protected:
  // A prompt and its completion, with a label for each token of the second.
  static data::Example example_of(const Episode& episode);

 private:
  Bucket when_completed(int64_t prompt_length) const;

  int64_t samples_;
  int64_t steps_;
};

}  // namespace shardtune
