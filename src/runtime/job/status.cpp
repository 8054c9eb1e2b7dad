#include "runtime/job/status.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"

namespace shardtune {
namespace {

std::string format_span(double seconds) {
  const auto whole = static_cast<int64_t>(std::clamp(seconds, 0.0, 1e12));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

std::string headline(const JobStatus& status, double now) {
  const std::string age = format_span(now - status.updated_at);
  const std::string ran = format_span(status.updated_at - status.started_at);
  std::string line = status.state == "running"
                         ? fmt::format("running for {}, updated {} ago", ran, age)
                         : fmt::format("{} {} ago, after {}", status.state, age, ran);
  if (!status.slurm_job.empty()) line += fmt::format(" (Slurm job {})", status.slurm_job);
  if (status.state == "stopped" || status.state == "killed") line += "; run it again to continue";
  if (!status.error.empty()) line += "\nerror: " + status.error;
  return line + "\n";
}

std::optional<SlowRank> slow_rank_of(const JobStatus& status) {
  RankTimes times;
  for (const RankStatus& rank : status.ranks) times.push_back(rank.time);
  return find_slow_rank(times);
}

}  // namespace

double seconds_since_epoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string status_json(const JobStatus& status) {
  Json ranks = Json::array();
  for (const RankStatus& rank : status.ranks) {
    const RankTime& time = rank.time;
    Json row{{"host", rank.host},
             {"phase", rank.phase},
             {"tokens_per_s", rank.tokens_per_s},
             {"peak_memory_bytes", rank.peak_memory_bytes},
             {"wait_share", time.share(time.waiting_seconds + time.collective_seconds)}};
    for (const auto& [name, value] : kTimeFields) row.set(name, static_cast<float>(time.*value));
    ranks.push_back(row);
  }
  const std::optional<SlowRank> slow = slow_rank_of(status);
  const Json json = {{"state", status.state},
                     {"error", status.error},
                     {"slurm_job", status.slurm_job},
                     {"pid", status.pid},
                     {"control_port", status.control_port},
                     {"started_at", status.started_at},
                     {"updated_at", status.updated_at},
                     {"step", status.step},
                     {"total_steps", status.total_steps},
                     {"loss", status.loss},
                     {"seconds_left", status.seconds_left},
                     {"slow_rank", slow ? Json(slow->rank) : Json()},
                     {"ranks", ranks}};
  return json.dump() + "\n";
}

std::optional<JobStatus> parse_status(const std::string& json) {
  try {
    const auto root = JsonObject::parse(json, kStatusFile);
    JobStatus status{.state = root.get<std::string>("state"),
                     .error = root.get<std::string>("error"),
                     .slurm_job = root.get<std::string>("slurm_job"),
                     .pid = root.get<int64_t>("pid"),
                     .control_port = static_cast<int>(root.get<int64_t>("control_port")),
                     .started_at = root.get<double>("started_at"),
                     .updated_at = root.get<double>("updated_at"),
                     .step = root.get<int64_t>("step"),
                     .total_steps = root.get<int64_t>("total_steps"),
                     .loss = root.find<double>("loss"),
                     .seconds_left = root.find<double>("seconds_left")};
    // JSON has no NaN, so a measured number may have been written as null.
    for (const JsonObject& row : root.get<std::vector<JsonObject>>("ranks")) {
      status.ranks.push_back({.host = row.get<std::string>("host"),
                              .phase = row.get<std::string>("phase"),
                              .tokens_per_s = row.get<double>("tokens_per_s", 0),
                              .peak_memory_bytes = row.get<int64_t>("peak_memory_bytes")});
      for (const auto& [name, value] : kTimeFields)
        status.ranks.back().time.*value = row.get<double>(name, 0);
    }
    if (status.ranks.empty()) return std::nullopt;
    return status;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string describe(const JobStatus& status, double now) {
  std::string text = headline(status, now);
  if (status.total_steps > 0) {
    text += fmt::format("step {} of {}", status.step, status.total_steps);
    if (status.loss) text += fmt::format(", loss {:.4f}", *status.loss);
    if (status.seconds_left && status.step < status.total_steps) {
      text += fmt::format(", {} left", format_span(*status.seconds_left));
    }
    text += "\n";
  }

  size_t host_width = 4;
  for (const RankStatus& rank : status.ranks) host_width = std::max(host_width, rank.host.size());
  text +=
      fmt::format("\nrank  {:<{}}  tokens/s  peak memory  compute  waiting  collectives  phase\n",
                  "host", host_width);
  for (size_t index = 0; index < status.ranks.size(); ++index) {
    const RankStatus& rank = status.ranks[index];
    const RankTime& time = rank.time;
    text += fmt::format(
        "{:>4}  {:<{}}  {:>8.0f}  {:>11}  {:>6.0f}%  {:>6.0f}%  {:>10.0f}%  {}\n", index, rank.host,
        host_width, rank.tokens_per_s, format_bytes(rank.peak_memory_bytes),
        100 * time.share(time.compute_seconds), 100 * time.share(time.waiting_seconds),
        100 * time.share(time.collective_seconds), rank.phase);
  }
  if (const std::optional<SlowRank> slow = slow_rank_of(status))
    text += fmt::format("\n{}\n", describe(*slow, status.ranks[slow->rank].host));
  return text;
}

}  // namespace shardtune
