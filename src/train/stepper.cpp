#include "train/stepper.h"

#include <cstddef>
#include <utility>

#include "core/error.h"
#include "infer/evaluation.h"
#include "parallel/stalls.h"
#include "runtime/engine/staging.h"

namespace shardtune {
namespace {

constexpr float kFirstLossScale = 65536;

}  // namespace

std::vector<Round> deal_step(const Runner& runner, const Examples& examples,
                             const std::vector<data::Item>& items) {
  if (items.empty()) return {};
  return deal_step(StepExamples(examples, items, runner.cut().sharing),
                   runner.engine().plan().request.teams(), runner.cut());
}

MicroBatch training_batch(const Runner& runner, const Examples& examples, const Round& round,
                          const Constants& constants, int64_t step) {
  MicroBatch batch = make_batch(runner.objective(), examples, runner.own_share(round), constants,
                                dropout_key(runner.setup().options.batch.seed, step));
  if (const std::optional<Sharing>& sharing = runner.cut().sharing)
    share_rows(batch.tokens, *sharing);
  return batch;
}

Stepper::Stepper(Runner& runner)
    : runner_(runner),
      optimizer_(runner.backend(), runner.engine(), runner.setup().options.optimizer,
                 runner.setup().options.memory.cuda_graphs),
      mailboxes_(allocate_staging(runner.backend(), kSlots * sizeof(Mailbox))) {
  Backend& backend = runner.backend();
  for (std::unique_ptr<Event>& end : ends_) end = backend.make_event();
  const StepState first{.loss_scale = backend.target().dtype == DType::F16 ? kFirstLossScale : 1};
  backend.copy(runner.engine().step_state(), &first, sizeof(first));
  backend.synchronize();
}

std::optional<StepResult> Stepper::run(const GlobalBatch& global, int64_t step,
                                       double learning_rate) {
  Backend& backend = runner_.backend();
  Engine& engine = runner_.engine();
  if (!pending_) mark_end(slot_);
  const int slot = (slot_ + 1) % kSlots;

  StepResult queued{.step = step,
                    .learning_rate = learning_rate,
                    .terms = global.terms,
                    .tokens = global.tokens,
                    .sampling_seconds = global.sampling_seconds,
                    .stall_seconds = global.sampling_stall_seconds,
                    .expects_gradient = global.expects_gradient};
  const Examples& examples = global.examples;
  const std::vector<int64_t> indices = data::indices_in(global.items);
  ST_ASSERT(queued.terms > 0);
  const Constants constants = survey(runner_, examples.subset(indices));

  Mailbox& box = mailbox(slot);
  box.sent = {.learning_rate = static_cast<float>(learning_rate),
              .inverse_term_count = 1 / static_cast<float>(queued.terms)};
  backend.copy(engine.step_state(), &box.sent, offsetof(StepState, loss_scale));

  const std::vector<Round> rounds = deal_step(runner_, examples, global.items);
  Reports reports;
  for (const Round& round : rounds) {
    MicroBatch batch = training_batch(runner_, examples, round, constants, step);
    queued.computed_tokens += round.computed_tokens;
    queued.own_tokens += std::ssize(batch.tokens.ids) + std::ssize(batch.source.ids);
    PendingResults results =
        engine.accumulate(programs::kTrain, batch, round.sizes, &round == &rounds.back());
    if (!results.empty()) reports.emplace_back(std::move(batch), std::move(results));
    runner_.job().progress();
  }
  queued.own_tokens /= engine.plan().request.sequence_split;
  optimizer_.step();
  backend.copy(&box.received, engine.step_state(), sizeof(StepState));
  mark_end(slot);

  std::optional<StepResult> before = finish();
  slot_ = slot;
  pending_ = queued;
  reports_ = std::move(reports);
  return before;
}

void Stepper::mark_end(int slot) {
  stalls::read(runner_.backend(), &mailbox(slot).stalled_ns);
  ends_[slot]->record();
}

std::optional<StepResult> Stepper::finish() {
  if (pending_) {
    ends_[slot_]->synchronize();
    const int before = (slot_ + kSlots - 1) % kSlots;
    pending_->seconds = pending_->sampling_seconds + ends_[slot_]->seconds_since(*ends_[before]);
    pending_->stall_seconds +=
        static_cast<double>(mailbox(slot_).stalled_ns - mailbox(before).stalled_ns) * 1e-9;
    pending_->state = mailbox(slot_).received;
  }
  if (!reports_.empty()) {
    Tally own;
    for (const auto& [batch, results] : std::exchange(reports_, {})) {
      if (runner_.leads_team()) runner_.objective().count(batch, results.get(), own);
    }
    pending_->tally = over_all_ranks(own, runner_.world());
  }
  return std::exchange(pending_, std::nullopt);
}

}  // namespace shardtune
