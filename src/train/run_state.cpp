#include "train/run_state.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "models/adapter/parameters.h"
#include "runtime/engine/staging.h"

namespace shardtune {
namespace {

constexpr int64_t kBroadcastBytes = 256 * kMiB;

template <typename T>
T value_or(const std::map<std::string, T>& values, const char* name, T fallback) {
  const auto found = values.find(name);
  return found == values.end() ? fallback : found->second;
}

std::string text_of(const Tally& tally) {
  Json json = Json::object();
  for (const auto& [name, seen] : tally.figures)
    json.set(name, std::vector{seen.sum, seen.weight, seen.least, seen.most});
  return json.dump();
}

Tally tally_from(const std::string& text) {
  const JsonObject json = JsonObject::parse(text, "the checkpoint's unlogged figures");
  Tally tally;
  for (const std::string& name : json.keys()) {
    // JSON has no room for a figure that is not finite, and such a one is logged as null anyway.
    if (!json.holds<std::vector<double>>(name)) continue;
    const auto seen = json.get<std::vector<double>>(name);
    tally.figures[name] = {seen.at(0), seen.at(1), seen.at(2), seen.at(3)};
  }
  return tally;
}

}  // namespace

RunState run_state_of(const Checkpoint& checkpoint) {
  return {.step = checkpoint.step,
          .position = checkpoint.position,
          .skipped_steps = value_or<int64_t>(checkpoint.integers, "skipped_steps", 0),
          .health = {value_or<int64_t>(checkpoint.integers, kBrokenSteps, 0),
                     value_or(checkpoint.numbers, "first_loss", Health().first_loss)},
          .evaluated_step = value_or(checkpoint.integers, "evaluated_step", kNoStep),
          .best_step = value_or(checkpoint.integers, kBestStep, kNoStep),
          .best_metric = value_or(checkpoint.numbers, "best_metric", 0.0),
          .progress = {value_or(checkpoint.numbers, "metric_to_beat", Progress().best_metric),
                       value_or<int64_t>(checkpoint.integers, "evaluations_since_best", 0)},
          .loss_sum = value_or(checkpoint.numbers, "unlogged_loss_sum", 0.0),
          .terms = value_or<int64_t>(checkpoint.integers, "unlogged_labels", 0),
          .tally = tally_from(value_or<std::string>(checkpoint.texts, "unlogged_figures", "{}")),
          .feed = value_or<std::string>(checkpoint.texts, "completions", "")};
}

Snapshot::Snapshot(Runner& runner, Optimizer& optimizer)
    : runner_(runner),
      optimizer_(optimizer),
      memory_(allocate_staging(runner.backend(), bytes())) {}

int64_t Snapshot::parameter_bytes() const {
  return runner_.engine().plan().parameters.count * size_of(DType::F32);
}

void Snapshot::take() {
  Backend& backend = runner_.backend();
  backend.copy(parameters(), runner_.engine().parameters(), parameter_bytes());
  if (optimizer_.layout().bytes() > 0)
    backend.copy(moments(), optimizer_.state(), optimizer_.layout().bytes());
  backend.copy(step_state(), runner_.engine().step_state(), sizeof(StepState));
  backend.synchronize();
}

void Snapshot::put_back() {
  char* memory = reinterpret_cast<char*>(memory_.get());
  for (int64_t done = 0; runner_.world().size() > 1 && done < bytes(); done += kBroadcastBytes) {
    const std::string_view piece(memory + done, std::min(kBroadcastBytes, bytes() - done));
    std::ranges::copy(runner_.world().broadcast(piece), memory + done);
  }
  Backend& backend = runner_.backend();
  backend.copy(runner_.engine().parameters(), parameters(), parameter_bytes());
  if (optimizer_.layout().bytes() > 0)
    backend.copy(optimizer_.state(), moments(), optimizer_.layout().bytes());
  backend.copy(runner_.engine().step_state(), step_state(), sizeof(StepState));
  backend.synchronize();
}

void Snapshot::write_to(Checkpoint& checkpoint, const RunState& state) const {
  const Engine& engine = runner_.engine();
  checkpoint.step = state.step;
  checkpoint.position = state.position;
  checkpoint.adapter.tensors =
      tensors_of_parameters(engine.weights(), engine.plan().parameters, parameters());
  checkpoint.optimizer = optimizer_.layout().tensors_of(engine.weights(), moments());
  checkpoint.integers["skipped_steps"] = state.skipped_steps;
  checkpoint.integers[kBrokenSteps] = state.health.broken_in_a_row;
  checkpoint.numbers["first_loss"] = state.health.first_loss;
  checkpoint.integers["evaluated_step"] = state.evaluated_step;
  checkpoint.integers[kBestStep] = state.best_step;
  checkpoint.integers["unlogged_labels"] = state.terms;
  checkpoint.integers["updates"] = step_state()->updates;
  checkpoint.integers["steps_since_overflow"] = step_state()->steps_since_overflow;
  checkpoint.numbers["best_metric"] = state.best_metric;
  checkpoint.numbers["metric_to_beat"] = state.progress.best_metric;
  checkpoint.integers["evaluations_since_best"] = state.progress.evaluations_since;
  checkpoint.numbers["unlogged_loss_sum"] = state.loss_sum;
  if (!state.tally.figures.empty()) checkpoint.texts["unlogged_figures"] = text_of(state.tally);
  if (!state.feed.empty()) checkpoint.texts["completions"] = state.feed;
  checkpoint.numbers["loss_scale"] = step_state()->loss_scale;
}

void Snapshot::read_from(const Checkpoint& checkpoint, const std::string& source) {
  const Engine& engine = runner_.engine();
  check_adapter_fits(checkpoint.adapter, source, engine.weights(), nullptr, AdapterRole::Start);
  fill_parameters(engine.weights(), engine.plan().parameters, checkpoint.adapter.tensors,
                  parameters());
  StepState& state = *step_state();
  if (optimizer_.layout().fill(engine.weights(), checkpoint.optimizer, moments())) {
    state.updates = static_cast<int32_t>(value_or(checkpoint.integers, "updates", checkpoint.step));
  } else {
    log::warn("{} has no state for this optimizer, which starts afresh", source);
  }
  const std::optional<AdapterInfo>& info = checkpoint.adapter.info;
  if (info && info->dtype == name_of(runner_.backend().target().dtype)) {
    state.loss_scale =
        static_cast<float>(value_or<double>(checkpoint.numbers, "loss_scale", state.loss_scale));
    state.steps_since_overflow =
        static_cast<int32_t>(value_or<int64_t>(checkpoint.integers, "steps_since_overflow", 0));
  }
}

}  // namespace shardtune
