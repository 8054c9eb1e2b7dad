#include "objectives/preference/formula_objective.h"

#include <algorithm>

#include "data/encoding/prompt.h"
#include "objectives/programs.h"

namespace shardtune::objectives {
namespace {

// The operands that the graph computes. Any other is a column of the batch.
constexpr const char* kAnswerLosses = "answer losses";
constexpr const char* kAnswerDetails = "answer details";
constexpr const char* kAllLosses = "all losses";
constexpr const char* kAllDetails = "all details";
constexpr const char* kReferenceLosses = "reference losses";

constexpr const char* kIsAnswer = "is answer";  // for each label

}  // namespace

Answer::Answer(int sequence)
    : tokens(Term::operand(kAnswerDetails, sequence, kCounted)),
      logp(-Term::operand(kAnswerLosses, sequence)),
      mean_logp(logp / tokens),
      log_ratio(logp + Term::operand(kReferenceLosses, sequence)),
      correct(Term::operand(kAnswerDetails, sequence, kCorrect)),
      entropy(Term::operand(kAnswerDetails, sequence, kEntropy)),
      mean_logit(Term::operand(kAnswerDetails, sequence, kMeanLogit)),
      labels(Term::operand(kAllDetails, sequence, kCounted)),
      label_loss(Term::operand(kAllLosses, sequence)),
      score(label_loss) {}

Term target() { return Term::operand(kTargets); }
Term constant(const std::string& name) { return Term::operand(name); }

Bucket FormulaObjective::sizes(const data::Example& example) const {
  return sizes_of(example, predicts());
}

int64_t FormulaObjective::terms_of(const Bucket& sizes) const {
  return sizes.segments / sequences_per_example();
}

void FormulaObjective::collate(const data::Example& example, Collator& batch) const {
  for (const data::Sequence& sequence : example.sequences()) {
    batch.add_sequence(sequence, predicts());
    batch.add_to_column(kTargets, example.target);
    for (size_t at = predicts() == Predicts::Next ? 1 : 0; at < sequence.labels.size(); ++at) {
      if (sequence.labels[at] != data::kIgnoredLabel)
        batch.add_to_column(kIsAnswer, at >= example.prompt.size() ? 1 : 0);
    }
  }
}

void FormulaObjective::build(const Network& network) const {
  const Scope& g = network.scope();
  const Value is_answer = g.column(kIsAnswer, Axis::Labels);
  std::map<std::string, Value> computed;
  if (has_reference()) {
    computed[kReferenceLosses] = network.run_reference([&](const HeadInput& head) {
      return g.segment_sum(g.head_scores(head, LossKind::CrossEntropy).losses, is_answer);
    });
  }
  const HeadOutputs scores = g.head_scores(
      network.run(), generates() ? LossKind::CrossEntropy : LossKind::Logit, generates());
  computed[kAnswerLosses] = g.segment_sum(scores.losses, is_answer);
  computed[kAllLosses] = g.segment_sum(scores.losses);
  if (generates()) {
    computed[kAnswerDetails] = g.segment_sum(scores.details, is_answer);
    computed[kAllDetails] = g.segment_sum(scores.details);
  } else {
    g.result(results::kLogits, scores.losses);
  }

  std::vector<Term> terms;
  for (const Figure& figure : figures()) terms.insert(terms.end(), {figure.value, figure.weight});
  g.result(results::kFigures,
           g.example_loss(terms, sequences_per_example(), [&](const std::string& name) {
             return computed.contains(name) ? computed[name] : g.column(name, Axis::Segments);
           }));
}

void FormulaObjective::count(const MicroBatch& /*batch*/, const Results& results,
                             Tally& tally) const {
  const Figures listed = figures();
  const std::span<const float> values = results.get<float>(results::kFigures);
  for (size_t at = 0; at < values.size(); at += 2 * listed.size() * sequences_per_example()) {
    for (size_t i = 0; i < listed.size(); ++i)
      tally.add(listed[i].name, values[at + 2 * i], values[at + 2 * i + 1]);
  }
}

Metrics FormulaObjective::metrics(const Tally& tally) const {
  Metrics all;
  for (const Figure& figure : figures()) {
    const Tally::Figure seen = tally.figure(figure.name);
    if (figure.kind == Figure::Kind::Mean) all.emplace_back(figure.name, seen.mean());
    if (figure.kind == Figure::Kind::Least) all.emplace_back(figure.name, seen.least);
    if (figure.kind == Figure::Kind::Most) all.emplace_back(figure.name, seen.most);
  }
  return all;
}

void FormulaObjective::append(const data::Context& context, Answered sequence, int64_t first_label,
                              data::Example& example, data::Encoded& result) {
  std::vector<int32_t>& ids = sequence.ids;
  const int64_t limit = context.settings().max_length;
  if (context.must_cut(ids.size(), limit, "max_length", result)) ids.resize(limit);
  if (!example.ids.empty()) example.breaks.push_back(static_cast<int32_t>(example.ids.size()));
  for (int64_t at = 0; at < std::ssize(ids); ++at) {
    example.ids.push_back(ids[at]);
    example.labels.push_back(at < first_label ? data::kIgnoredLabel : ids[at]);
  }
  example.prompt.assign(ids.begin(),
                        ids.begin() + std::min(sequence.prompt_tokens, std::ssize(ids)));
}

void FormulaObjective::check_answer_fits(const data::Context& context, const Answered& sequence,
                                         data::Encoded& result) {
  const int64_t limit = context.settings().max_length;
  // Nothing predicts a sequence's first token.
  const int64_t first_scored = std::max<int64_t>(sequence.prompt_tokens, 1);
  if (first_scored >= std::ssize(sequence.ids)) {
    result.note(data::Fate::Skipped, "left out for an empty answer, which has no token to score");
  } else if (first_scored >= limit) {
    result.note(data::Fate::Dropped,
                fmt::format("dropped, since the prompt alone fills max_length ({})", limit));
  } else if (sequence.lacks_prompt) {
    data::note_empty_prompt(result);
  }
}

}  // namespace shardtune::objectives
