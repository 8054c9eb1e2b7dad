// The entry point for outside programs.

#include "shardtune/shardtune.h"
#include "options/parse.h"
#include "options/usage.h"
#include "train/train.h"

namespace shardtune {

int train(const TrainingRun& run) {
  return Job::run(OnStop::Save, [&](Job& job) {
    std::vector<Setting> settings;
    if (!run.config_file.empty()) settings = read_yaml_file(run.config_file);
    for (const auto& [key, value] : run.options) {
      settings.push_back({.key = key, .values = {value}, .origin = "options", .overrides = true});
    }
    const Options options = options_for(kTraining, settings);
    job.set_hang_timeout(options.run.hang_timeout);
    job.require_same("options", all_options_text(options));
    const Outcome outcome = train(options, job, [&](const Metrics& row) {
      if (run.on_metrics) run.on_metrics({row.begin(), row.end()});
    });
    return outcome.finished ? kExitDone : kExitStopped;
  });
}

}  // namespace shardtune
