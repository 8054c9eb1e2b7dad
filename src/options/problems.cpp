#include "options/problems.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace shardtune {

void Problems::add(std::string message, std::string_view key) {
  if (std::ranges::count(problems_, message, &Problem::message) > 0) return;
  problems_.push_back({std::move(message), std::string(key)});
}

void Problems::attempt(const std::function<void()>& check, std::string_view key) {
  try {
    check();
  } catch (const InputError& error) {
    add(error.what(), key);
  }
}

bool Problems::concern(std::string_view key) const {
  return std::ranges::count(problems_, key, &Problem::key) > 0;
}

void Problems::refuse_if_any(const std::function<bool(std::string_view key)>& is_needed) const {
  const auto can_wait = [&](const Problem& one) {
    return is_needed && !one.key.empty() && !is_needed(one.key);
  };
  if (std::ranges::all_of(problems_, can_wait)) {
    for (const Problem& problem : problems_) log::warn("for `train`: {}", problem.message);
    return;
  }
  if (problems_.size() == 1) refuse("{}", problems_.front().message);
  std::string list;
  for (const Problem& problem : problems_) {
    list += "\n- " + join(split_words(problem.message, '\n'), "\n    ");
  }
  refuse("{} things must change in the options:{}", problems_.size(), list);
}

}  // namespace shardtune
