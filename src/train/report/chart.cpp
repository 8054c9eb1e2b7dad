#include "train/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/math.h"

namespace shardtune::report {
namespace {

constexpr double kWidth = 480;
constexpr double kHeight = 240;
constexpr double kLeft = 62;
constexpr double kRight = kWidth - 22;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 26;
constexpr int64_t kMostStretches = 400;  // about one a pixel
constexpr size_t kMostDots = 40;

// Larger values, such as a diverged run's perplexity, would overflow the axis' arithmetic.
bool is_drawn(const Point& point) { return std::abs(point.value) < 1e100; }

// A range that ends on round numbers, and where it lies on the picture.
class Axis {
 public:
  Axis(double low, double high, double least_tick, double from, double to) : from_(from), to_(to) {
    const double span = std::max({high - low, 0.01 * std::abs(high), 1e-100});
    const double rough = low == 0 && high == 0 ? 1 : std::max(span / 5, least_tick);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double lead = rough / power;
    tick_ = power * (lead > 5 ? 10 : lead > 2 ? 5 : lead > 1 ? 2 : 1);
    first_ = std::floor(low / tick_);
    ticks_ = std::max(1, static_cast<int>(std::ceil((high / tick_) - first_ - 1e-9)));
  }

  int ticks() const { return ticks_; }
  double value_at(int tick) const { return (first_ + tick) * tick_; }
  double place(double value) const {
    return from_ + ((to_ - from_) * ((value / tick_) - first_) / ticks_);
  }

 private:
  double from_;
  double to_;
  double tick_ = 1;
  double first_ = 0;
  int ticks_ = 1;
};

// The lowest and highest point of each stretch, in order, and a gap if it has one.
std::vector<Point> thinned(const std::vector<Point>& points) {
  const int64_t stretch = ceil_div(std::ssize(points), kMostStretches);
  if (stretch <= 2) return points;
  std::vector<Point> kept;
  for (auto first = points.begin(); first != points.end();) {
    const auto end = first + std::min<int64_t>(stretch, points.end() - first);
    auto low = std::find_if(first, end, is_drawn);
    auto high = low;
    for (auto point = low; point != end; ++point) {
      if (is_drawn(*point) && point->value < low->value) low = point;
      if (is_drawn(*point) && point->value > high->value) high = point;
    }
    if (low != end) kept.insert(kept.end(), {*std::min(low, high), *std::max(low, high)});
    if (const auto gap = std::find_if_not(first, end, is_drawn); gap != end) kept.push_back(*gap);
    first = end;
  }
  return kept;
}

std::string grid_svg(const Axis& x, const Axis& y) {
  std::string svg;
  for (int tick = 0; tick <= y.ticks(); ++tick) {
    svg += fmt::format(R"(<path class="grid" d="M{0} {2:.1f}H{1}"/>)"
                       R"(<text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4:.6g}</text>)",
                       kLeft, kRight, y.place(y.value_at(tick)), kLeft - 8, y.value_at(tick));
  }
  for (int tick = 0; tick <= x.ticks(); ++tick) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)",
                       x.place(x.value_at(tick)), kHeight - 6,
                       format_metric("step", x.value_at(tick)));
  }
  return svg;
}

std::string line_svg(const Line& line, const Axis& x, const Axis& y) {
  std::string path;
  std::string dots;
  bool joined = false;
  for (const Point& point : thinned(line.points)) {
    if (is_drawn(point)) {
      const double across = x.place(point.step);
      const double down = y.place(point.value);
      // The stroke of no length shows a point that stands alone.
      path +=
          fmt::format("{}{:.1f} {:.1f}{}", joined ? "L" : "M", across, down, joined ? "" : "h0");
      if (line.points.size() <= kMostDots) {
        dots += fmt::format(
            R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>step {}: {}</title></circle>)", across,
            down, format_metric("step", point.step), format_metric("", point.value));
      }
    }
    joined = is_drawn(point);
  }
  return fmt::format(R"(<g class="line run{}{}"><path d="{}"/>{}</g>)", line.run,
                     line.dashed ? " dashed" : "", path, dots);
}

}  // namespace

std::string chart_svg(const std::string& title, const std::vector<Line>& lines, bool from_zero) {
  double last_step = 0;
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const Line& line : lines) {
    for (const Point& point : line.points) {
      last_step = std::max(last_step, point.step);
      if (!is_drawn(point)) continue;
      low = std::min(low, point.value);
      high = std::max(high, point.value);
    }
  }
  if (low > high) return "";

  const Axis x(0, last_step, 1, kLeft, kRight);
  const Axis y(from_zero ? std::min(low, 0.0) : low, high, 0, kBottom, kTop);
  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{} by step">)",
                                kWidth, kHeight, title);
  svg += grid_svg(x, y);
  for (const Line& line : lines) svg += line_svg(line, x, y);
  return svg + "</svg>";
}

}  // namespace shardtune::report
