#pragma once
// Progress on standard error: a bar on a terminal, and plain lines in a log file.

#include <chrono>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "train/metrics_log.h"

namespace shardtune {

// "1:02:03" or "2:03".
std::string format_duration(double seconds);

class Display {
 public:
  // `headline` names the figure that the bar shows.
  Display(int64_t total_steps, bool is_root, std::string_view headline);
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display() { hide_bar(); }

  void step_done(int64_t step, double headline, int64_t tokens, double seconds);
  // A row of metrics.jsonl.
  void show(const Metrics& row);
  // Call it before any other line is logged.
  void hide_bar();

  std::optional<double> seconds_left() const;

 private:
  void draw_bar();

  int64_t total_steps_;
  std::string headline_name_;
  bool has_bar_;
  bool bar_is_shown_ = false;
  std::chrono::steady_clock::time_point drawn_at_;
  int64_t step_ = 0;
  // Means of recent steps.
  int64_t steps_seen_ = 0;
  double headline_ = NAN;
  double tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace shardtune
