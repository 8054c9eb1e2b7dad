#include "train/trackers/trackers.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <thread>

#include "core/log.h"

namespace shardtune::trackers {
namespace {

using Maker = std::unique_ptr<Tracker> (*)(const Run&);
const Choices<Maker> kMakers{{"tensorboard", tensorboard}, {"mlflow", mlflow}, {"wandb", wandb}};

}  // namespace

// One tracker's calls, made in order on a thread. One that fails is made again when the next is
// added, so a server that comes back gets every row.
class Feed {
 public:
  using Call = std::function<void(Tracker&)>;

  Feed(std::string name, std::unique_ptr<Tracker> tracker)
      : name_(std::move(name)), tracker_(std::move(tracker)), thread_([this] { work(); }) {}

  void add(Call call, bool is_last = false) {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return;
    added_.push_back(std::move(call));
    is_closed_ = is_last;
    changed_.notify_one();
  }

 private:
  void work() {
    std::deque<Call> due;
    for (bool is_last = false, is_failing = false; !is_last;) {
      {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return !added_.empty(); });
        std::ranges::move(std::exchange(added_, {}), std::back_inserter(due));
        is_last = is_closed_;
      }
      try {
        for (; !due.empty(); due.pop_front()) due.front()(*tracker_);
        is_failing = false;
      } catch (const std::exception& error) {
        if (!std::exchange(is_failing, true) || is_last) {
          log::warn("report_to: {}: {}. {}", name_, error.what(),
                    is_last ? "It may lack rows, which metrics.jsonl has" : "The run goes on");
        }
      }
    }
  }

  std::string name_;
  std::unique_ptr<Tracker> tracker_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Call> added_;
  bool is_closed_ = false;
  std::jthread thread_;
};

Trackers::Trackers(const RunSettings& settings, int64_t step) {
  if (settings.report_to.empty()) return;
  const Run run{.folder = settings.output_dir,
                .name = settings.run_name.empty() ? settings.output_dir : settings.run_name,
                .project = settings.tracker_project,
                .step = step,
                .history = report::read_history(settings.output_dir)};
  for (const std::string& name : settings.report_to) {
    feeds_.push_back(std::make_unique<Feed>(name, value_for(kMakers, name).value()(run)));
    feeds_.back()->add(&Tracker::begin);
  }
}

Trackers::~Trackers() { end(Ending::Failed); }

void Trackers::append(const Metrics& row) {
  for (const auto& feed : feeds_) feed->add([row](Tracker& tracker) { tracker.append(row); });
}

void Trackers::end(Ending ending) {
  for (const auto& feed : feeds_)
    feed->add([ending](Tracker& tracker) { tracker.end(ending); }, /*is_last=*/true);
}

}  // namespace shardtune::trackers
