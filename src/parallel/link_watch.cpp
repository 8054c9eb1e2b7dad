#include "parallel/link_watch.h"

#include <mutex>
#include <utility>
#include <vector>

namespace shardtune {
namespace {

std::mutex probes_mutex;
std::vector<const std::function<std::string()>*> probes;

}  // namespace

LinkWatch::LinkWatch(std::function<std::string()> probe) : probe_(std::move(probe)) {
  const std::lock_guard lock(probes_mutex);
  probes.push_back(&probe_);
}

LinkWatch::~LinkWatch() {
  const std::lock_guard lock(probes_mutex);
  std::erase(probes, &probe_);
}

std::string link_fault() {
  const std::lock_guard lock(probes_mutex);
  for (const auto* probe : probes) {
    if (std::string fault = (*probe)(); !fault.empty()) return fault;
  }
  return {};
}

}  // namespace shardtune
