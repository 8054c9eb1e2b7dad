#pragma once
// Line charts against the step, as SVG that takes its colours from the page.

#include <string>
#include <vector>

#include "train/report/history.h"

namespace shardtune::report {

struct Line {
  size_t run = 0;  // gives the class "run0", "run1" and so on
  std::vector<Point> points;
  bool dashed = false;
};

// Empty if no line has a finite point. A long line keeps only its peaks and troughs, and a value
// that is not finite leaves a gap. `title` is HTML.
std::string chart_svg(const std::string& title, const std::vector<Line>& lines, bool from_zero);

}  // namespace shardtune::report
