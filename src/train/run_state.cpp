#include "train/run_state.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "models/adapter/parameters.h"
#include "runtime/engine/staging.h"

namespace shardtune {
namespace {

constexpr int64_t kBroadcastBytes = 32 * kMiB;
constexpr int64_t kGatherAlignment = 16;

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
                     value_or(checkpoint.numbers, "first_loss", Health().first_loss),
                     value_or<int64_t>(checkpoint.integers, "first_terms", 0),
                     value_or(checkpoint.numbers, "recent_loss", 0.0)},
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
      layout_(runner.setup().options.optimizer.optim, runner.engine().plan().parameters) {
  if (runner.world().is_root()) memory_ = allocate_staging(runner.backend(), bytes());
}

int64_t Snapshot::parameter_bytes() const {
  return runner_.engine().plan().parameters.count * size_of(DType::F32);
}

std::vector<Snapshot::Place> Snapshot::places() const {
  Engine& engine = runner_.engine();
  std::vector<Place> all = {
      {0, reinterpret_cast<std::byte*>(engine.parameters()), parameter_bytes()},
      {parameter_bytes() + layout_.bytes(), reinterpret_cast<std::byte*>(engine.step_state()),
       sizeof(StepState)}};
  for (const MomentLayout::Stretch& stretch : optimizer_.layout().stretches_in(layout_)) {
    all.push_back({parameter_bytes() + stretch.whole_offset, optimizer_.state() + stretch.offset,
                   stretch.bytes, stretch.is_split});
  }
  return all;
}

void Snapshot::take() {
  for (const Place& place : places()) {
    if (place.is_split) {
      gather_parts(place);
    } else if (memory_) {
      runner_.backend().copy(memory_.get() + place.offset, place.data, place.bytes);
    }
  }
  runner_.backend().synchronize();
}

// Through the arena, which is idle between steps, and so over the devices' own links.
void Snapshot::gather_parts(const Place& place) {
  Backend& backend = runner_.backend();
  Communicator& group = runner_.engine().shard_group();
  const Workspace arena = runner_.engine().scratch();
  const int64_t most = arena.bytes / group.size() / kGatherAlignment * kGatherAlignment;
  for (int64_t done = 0; done < place.bytes; done += most) {
    const int64_t count = std::min(most, place.bytes - done);
    std::byte* own = arena.data + group.rank() * count;
    backend.copy(own, place.data + done, count);
    group.all_gather(own, arena.data, count);
    for (int rank = 0; memory_ && rank < group.size(); ++rank) {
      backend.copy(memory_.get() + place.offset + rank * place.bytes + done,
                   arena.data + rank * count, count);
    }
  }
}

void Snapshot::put_back() {
  Backend& backend = runner_.backend();
  const std::vector<Place> own = places();
  for (int64_t begin = 0; begin < bytes(); begin += kBroadcastBytes) {
    const int64_t end = std::min(begin + kBroadcastBytes, bytes());
    const std::string piece = runner_.world().broadcast(
        memory_ ? std::string_view(reinterpret_cast<char*>(memory_.get()) + begin, end - begin)
                : "");
    for (const Place& place : own) {
      const int64_t first = std::max(begin, place.offset);
      const int64_t last = std::min(end, place.offset + place.bytes);
      if (first < last)
        backend.copy(place.data + (first - place.offset), &piece[first - begin], last - first);
    }
    backend.synchronize();
    runner_.job().progress();
  }
}

void Snapshot::write_to(Checkpoint& checkpoint, const RunState& state) const {
  const Engine& engine = runner_.engine();
  checkpoint.step = state.step;
  checkpoint.position = state.position;
  checkpoint.adapter.tensors =
      tensors_of_parameters(engine.weights(), engine.plan().parameters, parameters());
  checkpoint.optimizer = layout_.tensors_of(engine.weights(), moments());
  checkpoint.integers["skipped_steps"] = state.skipped_steps;
  checkpoint.integers[kBrokenSteps] = state.health.broken_in_a_row;
  checkpoint.numbers["first_loss"] = state.health.first_loss;
  checkpoint.integers["first_terms"] = state.health.first_terms;
  checkpoint.numbers["recent_loss"] = state.health.recent_loss;
  checkpoint.integers[kHasSoared] = state.health.has_soared() ? 1 : 0;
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
  if (layout_.fill(engine.weights(), checkpoint.optimizer, moments())) {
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
