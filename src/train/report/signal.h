#pragma once
// What the figures of a run with rewards say about whether it learns.

#include <span>
#include <string>

#include "train/report/history.h"

namespace shardtune::report {

std::vector<std::string> reward_names(const History& run);

// "0.8100, from 0.1200": the means of the last and the first fifth of the logged steps, since one
// step's figure is noisy. Empty if there are none.
std::string trend_of(const History& run, std::string_view metric);

// What holds each run back lately, and what to try. Empty if nothing does.
std::string obstacles_html(std::span<const History> runs);

}  // namespace shardtune::report
