#include "core/limits.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "core/math.h"
#include "core/text.h"

namespace shardtune {
namespace {

struct Limit {
  int resource;
  std::string_view flag;
  bool is_in_bytes;
  std::string_view usage;  // its line in /proc/self/status, if it limits memory
  std::array<std::string_view, 2> symptoms;
};

constexpr std::string_view kNoThread = "Resource temporarily unavailable";

constexpr auto kLimits = std::to_array<Limit>({
    {RLIMIT_AS, "-v", true, "VmSize:", {"memory", kNoThread}},
    {RLIMIT_DATA, "-d", true, "VmData:", {"memory", kNoThread}},
    {RLIMIT_FSIZE, "-f", true, "", {"File too large"}},
    {RLIMIT_NOFILE, "-n", false, "", {"Too many open files"}},
    {RLIMIT_NPROC, "-u", false, "", {kNoThread}},
});

std::optional<int64_t> value_of(const Limit& limit) {
  rlimit value{};
  if (::getrlimit(limit.resource, &value) != 0 || value.rlim_cur == RLIM_INFINITY) return {};
  return value.rlim_cur;
}

int64_t bytes_used(const Limit& limit) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != limit.usage;) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * kKiB;
}

}  // namespace

std::optional<int64_t> memory_left_under_ulimit() {
  std::optional<int64_t> least;
  for (const Limit& limit : kLimits) {
    const std::optional<int64_t> most = value_of(limit);
    if (!most || limit.usage.empty()) continue;
    const int64_t left = std::max<int64_t>(*most - bytes_used(limit), 0);
    least = std::min(least.value_or(left), left);
  }
  return least;
}

std::string with_limits_at_fault(std::string_view message) {
  const auto is_shown = [&](std::string_view symptom) {
    return !symptom.empty() && message.find(symptom) != std::string_view::npos;
  };
  std::string text(message);
  for (const Limit& limit : kLimits) {
    const std::optional<int64_t> most = value_of(limit);
    if (!most || std::ranges::none_of(limit.symptoms, is_shown)) continue;
    text += fmt::format("\n  `ulimit {}` limits this process to {}", limit.flag,
                        limit.is_in_bytes ? format_bytes(*most) : std::to_string(*most));
  }
  return text;
}

}  // namespace shardtune
