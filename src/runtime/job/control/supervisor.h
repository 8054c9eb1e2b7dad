#pragma once
// Rank 0's view of every rank, and its judgement of when the job must end and whose fault that is.
// It has no clock or socket of its own: times are the caller's, in seconds.

#include <optional>
#include <string>
#include <vector>

#include "runtime/job/control/message.h"

namespace shardtune::control {

struct Verdict {
  int exit_status = 0;
  std::string message;
  bool is_printed = false;  // by another rank
};

struct RankView {
  std::string host;
  std::string phase = "starting";
  Pulse pulse;
  double heard_at = 0;
  double moved_at = 0;
  bool lost = false;
  std::optional<Verdict> trouble;
};

// "rank 3 on node17 (training)"
std::string name_rank(int rank, const RankView& view);

// The verdict on a rank that is gone, or has been silent for `hang_timeout`.
std::optional<Verdict> judge_silence(int rank, const RankView& view, double now,
                                     double hang_timeout);

class Supervisor {
 public:
  explicit Supervisor(const std::vector<std::string>& hosts);

  // Takes a Beat or a Trouble.
  void hear(int rank, const Message& message, double now);
  void lose(int rank);
  // Rank 0 has just woken from a freeze, so ranks that go about now have given up on it.
  void note_own_silence(double now) { woke_at_ = now; }

  // Nothing while the job may go on.
  std::optional<Verdict> judge(double now, double hang_timeout) const;

  const std::vector<RankView>& ranks() const { return ranks_; }

 private:
  std::optional<Verdict> judge_trouble(double now) const;
  std::optional<Verdict> judge_stall(double now, double hang_timeout) const;

  std::vector<RankView> ranks_;
  int first_in_trouble_ = -1;
  double trouble_since_ = 0;
  std::optional<double> woke_at_;
};

}  // namespace shardtune::control
