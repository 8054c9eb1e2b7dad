#include "runtime/job/status.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace shardtune {
namespace {

using Json = nlohmann::json;

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

// JSON has no NaN, so any number may have been written as null.
std::optional<double> number_in(const Json& object, const char* key) {
  const Json& value = object.at(key);
  return value.is_null() ? std::nullopt : std::optional(value.get<double>());
}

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

}  // namespace

double seconds_since_epoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string status_json(const JobStatus& status) {
  Json json;
  json["state"] = status.state;
  json["error"] = status.error;
  json["slurm_job"] = status.slurm_job;
  json["pid"] = status.pid;
  json["control_port"] = status.control_port;
  json["started_at"] = status.started_at;
  json["updated_at"] = status.updated_at;
  json["step"] = status.step;
  json["total_steps"] = status.total_steps;
  json["loss"] = or_null(status.loss);
  json["seconds_left"] = or_null(status.seconds_left);
  json["ranks"] = Json::array();
  for (const RankStatus& rank : status.ranks) {
    Json& row = json["ranks"].emplace_back();
    row["host"] = rank.host;
    row["phase"] = rank.phase;
    row["tokens_per_s"] = rank.tokens_per_s;
    row["peak_memory_bytes"] = rank.peak_memory_bytes;
    row["wait_share"] = rank.wait_share;
  }
  // An error may quote a user's bytes, which need not be UTF-8.
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::optional<JobStatus> parse_status(const std::string& json) {
  try {
    const Json root = Json::parse(json);
    JobStatus status{.state = root.at("state"),
                     .error = root.at("error"),
                     .slurm_job = root.at("slurm_job"),
                     .pid = root.at("pid"),
                     .control_port = root.at("control_port"),
                     .started_at = root.at("started_at"),
                     .updated_at = root.at("updated_at"),
                     .step = root.at("step"),
                     .total_steps = root.at("total_steps"),
                     .loss = number_in(root, "loss"),
                     .seconds_left = number_in(root, "seconds_left")};
    for (const Json& row : root.at("ranks")) {
      status.ranks.push_back({.host = row.at("host"),
                              .phase = row.at("phase"),
                              .tokens_per_s = number_in(row, "tokens_per_s").value_or(0),
                              .peak_memory_bytes = row.at("peak_memory_bytes"),
                              .wait_share = number_in(row, "wait_share").value_or(0)});
    }
    if (status.ranks.empty()) return std::nullopt;
    return status;
  } catch (const Json::exception&) {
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
  text += fmt::format("\nrank  {:<{}}  tokens/s  peak memory  wait  phase\n", "host", host_width);
  for (size_t index = 0; index < status.ranks.size(); ++index) {
    const RankStatus& rank = status.ranks[index];
    text += fmt::format("{:>4}  {:<{}}  {:>8.0f}  {:>11}  {:>3.0f}%  {}\n", index, rank.host,
                        host_width, rank.tokens_per_s, format_bytes(rank.peak_memory_bytes),
                        100 * rank.wait_share, rank.phase);
  }
  return text;
}

}  // namespace shardtune
