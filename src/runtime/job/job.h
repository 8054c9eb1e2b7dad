#pragma once
// One command's run on every rank: how it starts, stays watched, and ends on all of them at once.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"
#include "parallel/world.h"
#include "runtime/job/exit_status.h"
#include "runtime/job/rank_times.h"

namespace shardtune {

// What `shardtune status` shows. The first five are read on rank 0 alone.
struct StepReport {
  int64_t step = 0;
  int64_t total_steps = 0;
  std::optional<double> loss;
  std::optional<double> seconds_left;
  RankTimes times;                // of every rank, lately
  double tokens_per_s = 0;        // of this rank
  int64_t peak_memory_bytes = 0;  // of this rank
};

// What a stop signal or Slurm's time limit does to a job.
enum class OnStop : uint8_t {
  Die,   // what it does to any process
  Save,  // should_stop() turns true; before its first call, the job ends at once with kExitStopped
};

class Job {
 public:
  // Joins the launcher's job, if there is one, and returns `body`'s exit status. Put everything
  // that can throw inside `body`, the reading of options included: what any rank throws is printed
  // once, and ends every rank with kExitRefused (InputError) or kExitFailed. A lone process returns
  // that status; the ranks of a larger job exit with it.
  static int run(OnStop on_stop, const std::function<int(Job&)>& body);
  // The same for a process that exits next: a late stop signal leaves its status as it is.
  static int run_as_program(OnStop on_stop, const std::function<int(Job&)>& body);

  const World& world() const;

  // Collective. Runs `work` on rank 0 and returns its result on every rank.
  template <typename Work>
  auto on_root(const Work& work) {
    using Result = decltype(work());
    if constexpr (std::is_void_v<Result>) {
      bytes_on_root([&] { return work(), std::string(); });
    } else {
      return from_bytes<Result>(bytes_on_root([&] { return to_bytes(work()); }));
    }
  }

  // Collective. Refuses unless `lines` is the same on every rank, quoting the first line that
  // differs. `what` is a noun such as "options" or "training data".
  void require_same(std::string_view what, std::string_view lines);

  // Collective. Creates and locks the folder until the job ends, refusing one that another job
  // holds, and keeps status.json in it. A job that is then refused leaves the folder as it was.
  // Write to it inside on_root(), which fails if the folder has been removed or taken meanwhile.
  void claim_output(const Path& folder);

  // Collective, but waits for no other rank and no GPU unless a stop is being agreed. Call it
  // wherever the job could save and stop: it turns true at the same call on every rank.
  bool should_stop();

  // The rest are local, cheap and safe from any thread.

  // Names what this rank does from now on, for messages and `status`: "loading the model",
  // "training", "evaluating", "saving".
  void enter(std::string_view phase);
  // The job ends when no rank has moved for this long. Until it is set, the limit is 600 s.
  void set_hang_timeout(double seconds);
  // Says that this rank has moved, as enter(), report() and should_stop() do. Call it for each
  // batch and each piece of a load. Work on the host is noticed without it.
  void progress();
  void report(const StepReport& report);
  // A host that waits for a GPU spins, so from now on its work counts only inside on_root().
  void note_gpu_in_use();

 private:
  struct State;
  explicit Job(State& state) : state_(state) {}
  std::string bytes_on_root(const std::function<std::string()>& work);

  State& state_;
};

}  // namespace shardtune
