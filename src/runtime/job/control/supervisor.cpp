#include "runtime/job/control/supervisor.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "runtime/job/exit_status.h"

namespace shardtune::control {
namespace {

// How long an error waits to see whether every rank has it, or whether a rank's death caused it.
constexpr double kTroubleGraceSeconds = 1;
// How long after a freeze rank 0 may still be learning of what happened during it.
constexpr double kWakingSeconds = 1;

Verdict blame_for_silence(int rank, const RankView& view, double hang_timeout) {
  return {kExitFailed, fmt::format("{} has been silent for {:g} s (hang_timeout): it is frozen, "
                                   "or its node is down or cut off",
                                   name_rank(rank, view), hang_timeout)};
}

}  // namespace

std::string name_rank(int rank, const RankView& view) {
  return fmt::format("rank {} on {} ({})", rank, view.host, view.phase);
}

std::optional<Verdict> judge_silence(int rank, const RankView& view, double now,
                                     double hang_timeout) {
  if (view.lost) {
    return Verdict{kExitFailed,
                   fmt::format("{} is gone: it was killed, perhaps for want of memory, "
                               "or it crashed or lost its network",
                               name_rank(rank, view))};
  }
  if (now - view.heard_at < hang_timeout) return std::nullopt;
  return blame_for_silence(rank, view, hang_timeout);
}

Supervisor::Supervisor(const std::vector<std::string>& hosts) {
  for (const std::string& host : hosts) ranks_.push_back({.host = host});
}

void Supervisor::hear(int rank, const Message& message, double now) {
  RankView& view = ranks_.at(rank);
  view.heard_at = now;
  if (message.kind == Kind::Trouble) {
    view.trouble = Verdict{static_cast<int>(message.number), message.text};
    if (first_in_trouble_ >= 0) return;
    first_in_trouble_ = rank;
    trouble_since_ = now;
    return;
  }
  if (message.pulse.moves != view.pulse.moves) view.moved_at = now;
  view.pulse = message.pulse;
  view.phase = message.text;
}

void Supervisor::lose(int rank) { ranks_.at(rank).lost = true; }

std::optional<Verdict> Supervisor::judge(double now, double hang_timeout) const {
  if (woke_at_ && now - *woke_at_ < kWakingSeconds &&
      std::ranges::any_of(ranks_, &RankView::lost)) {
    Verdict verdict = blame_for_silence(0, ranks_.front(), hang_timeout);
    verdict.is_printed = true;
    return verdict;
  }
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].trouble) continue;
    if (auto verdict = judge_silence(rank, ranks_[rank], now, hang_timeout)) return verdict;
  }
  return first_in_trouble_ >= 0 ? judge_trouble(now) : judge_stall(now, hang_timeout);
}

std::optional<Verdict> Supervisor::judge_trouble(double now) const {
  const RankView& first = ranks_[first_in_trouble_];
  Verdict verdict = first.trouble.value_or(Verdict{});
  const bool on_every_rank = std::ranges::all_of(ranks_, [&](const RankView& view) {
    return view.trouble && view.trouble->message == verdict.message;
  });
  if (on_every_rank) return verdict;
  if (now - trouble_since_ < kTroubleGraceSeconds) return std::nullopt;
  verdict.message = fmt::format("{}: {}", name_rank(first_in_trouble_, first), verdict.message);
  return verdict;
}

// Ranks that wait for one that works are not hung, however long it takes.
std::optional<Verdict> Supervisor::judge_stall(double now, double hang_timeout) const {
  const auto still = [&](const RankView& view) { return now - view.moved_at >= hang_timeout; };
  if (!std::ranges::all_of(ranks_, still)) return std::nullopt;

  // The rest are waiting for whoever is outside a collective and stopped first.
  const auto culprit = std::ranges::min_element(
      ranks_, {}, [](const RankView& view) { return std::tie(view.pulse.waiting, view.moved_at); });
  const std::string name = name_rank(static_cast<int>(culprit - ranks_.begin()), *culprit);
  if (culprit->pulse.waiting != 0) {
    return Verdict{kExitFailed,
                   fmt::format("every rank has been inside a collective for {:g} s (hang_timeout), "
                               "{} the longest; check the network with `shardtune doctor`",
                               hang_timeout, name)};
  }
  return Verdict{kExitFailed, fmt::format("{} has made no progress for {:g} s (hang_timeout); "
                                          "check its device and its file systems",
                                          name, hang_timeout)};
}

}  // namespace shardtune::control
