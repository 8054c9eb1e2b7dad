#pragma once

#include <algorithm>
#include <vector>

namespace shardtune {

// Of at least one value. An even count gives the mean of the middle two.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace shardtune
