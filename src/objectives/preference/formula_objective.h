#pragma once
// An objective whose loss is a formula over a few numbers of each example. It states that formula
// and its metrics as terms; this class builds the graph that they need, and tallies them.

#include <string>
#include <vector>

#include "objectives/objective.h"
#include "objectives/preference/answers.h"
#include "ops/term.h"

namespace shardtune::objectives {

// What is known of one of an example's sequences.
struct Answer {
  explicit Answer(int sequence);

  // Over the answer's tokens.
  Term tokens;
  Term logp;
  Term mean_logp;
  Term log_ratio;  // logp, less the reference model's
  Term correct;    // how many were the likeliest
  Term entropy;    // a sum, as is the next
  Term mean_logit;
  // Over all that has a label, which may take in the prompt.
  Term labels;
  Term label_loss;
  // A one-output classifier's output.
  Term score;
};

// Example::target, and a number that survey() returned.
Term target();
Term constant(const std::string& name);

struct Figure {
  enum class Kind : uint8_t { Mean, Least, Most, Unreported };

  std::string name;
  Term value;
  Term weight = 1;  // of this example in the mean
  Kind kind = Kind::Mean;
};
using Figures = std::vector<Figure>;

class FormulaObjective : public Objective {
 public:
  using Objective::Objective;

  data::RowLayout layout() const override { return preference_layout(); }
  Bucket sizes(const data::Example& example) const override;
  int64_t terms_of(const Bucket& sizes) const final;
  void collate(const data::Example& example, Collator& batch) const override;
  void build(const Network& network) const final;
  void count(const MicroBatch& batch, const Results& results, Tally& tally) const final;
  Metrics metrics(const Tally& tally) const override;

 protected:
  // The loss comes first, and is a mean over the examples of the global batch.
  virtual Figures figures() const = 0;

  // Adds one sequence, cut to max_length, with labels from its token `first_label` on.
  static void append(const data::Context& context, Answered sequence, int64_t first_label,
                     data::Example& example, data::Encoded& result);
  // Leaves the row out if nothing of this answer would be scored, and counts one with no prompt.
  static void check_answer_fits(const data::Context& context, const Answered& sequence,
                                data::Encoded& result);

 private:
  Predicts predicts() const { return generates() ? Predicts::Next : Predicts::Own; }
};

}  // namespace shardtune::objectives
