#pragma once
// report.html: one file that loads nothing and runs no script.

#include <span>
#include <string>

#include "train/report/history.h"

namespace shardtune::report {

inline constexpr std::string_view kPageFile = "report.html";

// Several runs are overlaid, and the options in which they differ come first.
std::string page_html(std::span<const History> runs);

}  // namespace shardtune::report
