#pragma once
// Where each step's examples come from: a dataset, or the model's own completions of its prompts.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "infer/rollouts.h"
#include "train/stepper.h"

namespace shardtune {

// Every rank has one, in the same state. This class gives the dataset's own examples.
class Feed {
 public:
  Feed(const Objective& objective, const data::Dataset& dataset, const data::Order& order)
      : objective_(objective), dataset_(dataset), order_(order) {}
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  virtual ~Feed() = default;

  // Collective. The batch of the order's step `index`, which lasts until the next call. Nothing if
  // `interrupted` says yes first. Throws RewardError.
  virtual std::optional<GlobalBatch> batch(int64_t index, Coverage coverage,
                                           const std::function<bool()>& interrupted);

  // Whether a step must have ended, and be handed to digest(), before the next batch is asked for.
  virtual bool needs_results() const { return false; }
  virtual void digest(StepResult& /*result*/) {}
  // What the model wrote for the last batch, as JSON lines.
  virtual std::string completions(int64_t /*step*/) const { return {}; }
  // What is amiss with the batches so far, the first time that it is. `is_last` is of the run.
  virtual std::optional<std::string> take_warning(bool /*is_last*/) { return std::nullopt; }

  // All that a resume needs to give the batches from `index` on, and the reverse.
  virtual std::string state_before(int64_t /*index*/) const { return {}; }
  virtual void resume(int64_t /*index*/, const std::string& /*state*/) {}

 protected:
  const data::Dataset& dataset() const { return dataset_; }
  const data::Order& order() const { return order_; }

 private:
  const Objective& objective_;
  const data::Dataset& dataset_;
  const data::Order& order_;
};

// `rollouts` is from rollouts_for. All the arguments must outlive the feed.
std::unique_ptr<Feed> make_feed(const Setup& setup, const data::Dataset& dataset,
                                const data::Order& order, Rollouts* rollouts);

}  // namespace shardtune
