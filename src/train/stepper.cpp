#include "train/stepper.h"

#include <cstddef>
#include <utility>

#include "core/error.h"
#include "runtime/engine/staging.h"
#include "setup/batches.h"

namespace shardtune {
namespace {

constexpr float kFirstLossScale = 65536;

}  // namespace

Stepper::Stepper(Runner& runner)
    : runner_(runner),
      optimizer_(runner.backend(), runner.engine(), runner.setup().options),
      mailboxes_(allocate_staging(runner.backend(), kSlots * sizeof(Mailbox))) {
  Backend& backend = runner.backend();
  for (std::unique_ptr<Event>& end : ends_) end = backend.make_event();
  const StepState first{.loss_scale = backend.target().dtype == DType::F16 ? kFirstLossScale : 1};
  backend.copy(runner.engine().step_state(), &first, sizeof(first));
  backend.synchronize();
}

std::optional<StepResult> Stepper::run(const data::Dataset& dataset,
                                       const std::vector<data::Item>& items, int64_t step,
                                       double learning_rate) {
  Backend& backend = runner_.backend();
  Engine& engine = runner_.engine();
  const Setup& setup = runner_.setup();
  if (!pending_) ends_[slot_]->record();
  const int slot = (slot_ + 1) % kSlots;

  StepResult queued{.step = step, .learning_rate = learning_rate};
  for (const data::Item& item : items) {
    const Bucket sizes = sizes_of(dataset, item);
    queued.labels += sizes.labels;
    queued.tokens += sizes.tokens + sizes.source_tokens;
  }
  ST_ASSERT(queued.labels > 0);
  Mailbox& box = mailbox(slot);
  box.sent = {.learning_rate = static_cast<float>(learning_rate),
              .inverse_term_count = 1 / static_cast<float>(queued.labels)};
  backend.copy(engine.step_state(), &box.sent, offsetof(StepState, loss_scale));

  const std::vector<Round> rounds = deal_step(dataset, items, engine.plan().request.world_size,
                                              setup.options.per_device_train_batch_size);
  for (const Round& round : rounds) {
    const MicroBatch batch = make_batch(dataset, round.shares[runner_.world().rank()],
                                        setup.model.facts(), dropout_key(setup.options.seed, step));
    queued.own_tokens += std::ssize(batch.tokens.ids) + std::ssize(batch.source.ids);
    engine.accumulate(batch, round.sizes, &round == &rounds.back());
    runner_.job().progress();
  }
  optimizer_.step();
  backend.copy(&box.received, engine.step_state(), sizeof(StepState));
  ends_[slot]->record();

  const std::optional<StepResult> before = finish();
  slot_ = slot;
  pending_ = queued;
  return before;
}

std::optional<StepResult> Stepper::finish() {
  if (pending_) {
    ends_[slot_]->synchronize();
    pending_->seconds = ends_[slot_]->seconds_since(*ends_[(slot_ + kSlots - 1) % kSlots]);
    pending_->state = mailbox(slot_).received;
  }
  return std::exchange(pending_, std::nullopt);
}

}  // namespace shardtune
