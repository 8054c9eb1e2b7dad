#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <string>

namespace shardtune::log {
namespace {

constexpr int kAlone = -1;
std::atomic<int> this_rank = kAlone;

bool debugging() {
  static const char* const kSetting = std::getenv("SHARDTUNE_LOG");
  return kSetting != nullptr && std::string_view(kSetting) == "debug";
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("shardtune", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("[%H:%M:%S] %v");
    return made;
  }();
  return instance;
}

}  // namespace

void set_rank(int rank, int world_size) { this_rank = world_size > 1 ? rank : kAlone; }

void write(Level level, std::string_view message) {
  const int rank = this_rank;
  const bool every_rank = level == Level::Error || debugging();
  if (!every_rank && (level == Level::Debug || rank > 0)) return;

  std::string line;
  if (level == Level::Warning) line = "warning: ";
  if (level == Level::Error) line = "error: ";
  if (every_rank && rank != kAlone) line += fmt::format("rank {}: ", rank);
  line += message;
  logger().log(spdlog::level::info, line);
}

}  // namespace shardtune::log
