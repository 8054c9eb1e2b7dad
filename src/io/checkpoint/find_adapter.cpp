#include "io/checkpoint/find_adapter.h"

#include <charconv>
#include <map>

#include "core/error.h"
#include "core/log.h"
#include "io/checkpoint/checkpoint.h"
#include "io/hub/hub.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

bool is_adapter_folder(const Path& folder) { return fs::exists(folder / kAdapterConfigFile); }

// transformers' Trainer saves its steps as checkpoint-500/.
std::optional<Path> newest_trainer_checkpoint(const Path& folder) {
  constexpr std::string_view kPrefix = "checkpoint-";
  std::map<int64_t, Path> by_step;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix) || !is_adapter_folder(entry.path())) continue;
    int64_t step = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    by_step[step] = entry.path();
  }
  return by_step.empty() ? std::nullopt : std::optional(by_step.rbegin()->second);
}

std::optional<Path> newest_checkpoint(const Path& folder) {
  for (const Path& place : {folder / "checkpoints", folder}) {
    if (const auto newest = newest_good_checkpoint(place)) return newest->path;
  }
  return newest_trainer_checkpoint(folder);
}

bool has_best_step(const Path& checkpoint, int64_t step) {
  try {
    const std::map<std::string, int64_t> integers = read_checkpoint(checkpoint).integers;
    return integers.contains(kBestStep) && integers.at(kBestStep) == step;
  } catch (const InputError&) {
    return false;  // The adapter is usable all the same.
  }
}

// A finished run that is continued keeps its adapter/ until it finishes again.
void warn_of_later_steps(const Path& run) {
  const std::vector<CheckpointFile> saved = list_checkpoints(run / "checkpoints");
  const std::optional<AdapterInfo> info = read_adapter_settings(run / "adapter").info;
  if (saved.empty() || !info || info->step == 0 || saved.back().step <= info->step) return;
  if (has_best_step(saved.back().path, info->step)) return;
  log::warn(
      "{} is used, which is of step {}, but the run has reached step {}. Name that folder if it is "
      "the one you mean, or else {}",
      (run / "adapter").string(), info->step, saved.back().step, saved.back().path.string());
}

}  // namespace

std::optional<Path> find_adapter(const Path& place) {
  if (!fs::is_directory(place)) {
    return place.extension() == ".h5" ? std::optional(place) : std::nullopt;
  }
  if (is_adapter_folder(place)) return place;
  if (is_adapter_folder(place / "adapter")) return place / "adapter";
  return newest_checkpoint(place);
}

PeftAdapter read_adapter_at(const Path& place) {
  if (fs::is_directory(place)) return read_adapter(place);
  Checkpoint checkpoint = read_checkpoint(place);
  const auto warn = [&](std::string_view sign) {
    log::warn(
        "{} is from a run that may have diverged: {}. Check it with `eval`, or use an earlier "
        "checkpoint",
        place.string(), sign);
  };
  if (const int64_t broken = checkpoint.integers[kBrokenSteps]; broken > 0) {
    warn(fmt::format("its last {} step(s) had no finite loss or no gradient", broken));
  } else if (checkpoint.integers[kHasSoared] != 0) {
    warn("its loss was far above the first step's");
  }
  if (checkpoint.adapter.info) checkpoint.adapter.info->step = checkpoint.step;
  return std::move(checkpoint.adapter);
}

Path locate_adapter(std::string_view name_or_path) {
  const Path place(name_or_path);
  if (std::optional<Path> found = find_adapter(place)) {
    if (found == place / "adapter") {
      warn_of_later_steps(place);
    } else if (found != place) {
      log::warn("{} holds no finished adapter, so its newest checkpoint is used: {}", name_or_path,
                found->string());
    }
    return *std::move(found);
  }
  if (!fs::is_directory(place)) return fetch_adapter(name_or_path).path;
  refuse("{}: there is no {} here, no adapter/ and no checkpoint{}", name_or_path,
         kAdapterConfigFile,
         fs::exists(place / "config.json") ? "; it is a whole model, for model_name_or_path" : "");
}

}  // namespace shardtune
