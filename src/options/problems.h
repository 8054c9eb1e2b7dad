#pragma once
// Gathers all that is wrong with the options, so that one run names it all.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune {

class Problems {
 public:
  // `key` is given for a problem that matters only to a command which needs that key's value.
  void add(std::string message, std::string_view key = {});
  // Runs `check`, and keeps what it refuses.
  void attempt(const std::function<void()>& check, std::string_view key = {});

  bool empty() const { return problems_.empty(); }
  bool concern(std::string_view key) const;
  // Lists them all in one refusal; or warns, if each is with a key that is not needed.
  void refuse_if_any(const std::function<bool(std::string_view key)>& is_needed = {}) const;

 private:
  struct Problem {
    std::string message;
    std::string key;
  };
  std::vector<Problem> problems_;
};

}  // namespace shardtune
