#include "train/display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "core/log.h"
#include "core/text.h"

namespace shardtune {
namespace {

constexpr int64_t kStepsAveraged = 20;
constexpr int64_t kBarWidth = 24;
constexpr std::chrono::milliseconds kRedrawInterval(100);
constexpr const char* kClearLine = "\r\x1b[K";

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Any other figure that is not a number is a mean over nothing, such as that of null rewards.
bool is_news_as_nan(std::string_view name) { return name.ends_with("loss") || name == "grad_norm"; }

std::string figure_text(const std::string& name, double value) {
  if (std::isnan(value)) return name + (is_news_as_nan(name) ? " nan" : " none");
  if (name == "peak_memory_bytes") return "memory " + format_bytes(std::llround(value));
  if (name == "tokens_per_s") return fmt::format("{:.0f} tokens/s", value);
  if (name == "learning_rate") return fmt::format("{} {:.2e}", name, value);
  return fmt::format("{} {:.{}f}", name, value, name == "epoch" ? 2 : 4);
}

}  // namespace

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Display::Display(int64_t total_steps, bool is_root, std::string_view headline)
    : total_steps_(total_steps), headline_name_(headline), has_bar_(is_root && is_terminal()) {}

void Display::step_done(int64_t step, double headline, int64_t tokens, double seconds) {
  // The first step also pays for start-up, so the second replaces it.
  const double weight =
      1.0 / static_cast<double>(std::clamp<int64_t>(steps_seen_++, 1, kStepsAveraged));
  step_ = step;
  if (std::isfinite(headline))
    headline_ = std::isnan(headline_) ? headline : std::lerp(headline_, headline, weight);
  tokens_ += weight * (static_cast<double>(tokens) - tokens_);
  seconds_ += weight * (seconds - seconds_);
  if (has_bar_ &&
      (!bar_is_shown_ || std::chrono::steady_clock::now() - drawn_at_ >= kRedrawInterval))
    draw_bar();
}

void Display::draw_bar() {
  const std::string done(kBarWidth * step_ / total_steps_, '#');
  std::string line = fmt::format("[{:-<{}}] {}/{}  {}  {:.0f} tokens/s  {} left", done, kBarWidth,
                                 step_, total_steps_, figure_text(headline_name_, headline_),
                                 tokens_ / seconds_, format_duration(seconds_left().value_or(0)));
  line.resize(std::min(line.size(), terminal_width() - 1));
  std::fputs((kClearLine + line).c_str(), stderr);
  bar_is_shown_ = true;
  drawn_at_ = std::chrono::steady_clock::now();
}

void Display::hide_bar() {
  if (std::exchange(bar_is_shown_, false)) std::fputs(kClearLine, stderr);
}

void Display::show(const Metrics& row) {
  const bool is_training = find_metric(row, "loss").has_value();
  if (is_training && has_bar_) return;
  std::vector<std::string> parts;
  for (const auto& [name, value] : row) {
    if (name == "peak_host_memory_bytes" || name == "computed_tokens" ||
        (std::isnan(value) && name.find('/') != name.npos))
      continue;
    parts.push_back(name == "step" ? fmt::format("step {}/{}", value, total_steps_)
                                   : figure_text(name, value));
  }
  if (is_training && step_ < total_steps_)
    parts.push_back(format_duration(seconds_left().value_or(0)) + " left");
  hide_bar();
  log::info("{}", join(parts, "  "));
}

std::optional<double> Display::seconds_left() const {
  if (steps_seen_ == 0) return std::nullopt;
  return seconds_ * static_cast<double>(total_steps_ - step_);
}

}  // namespace shardtune
