#pragma once
// What has been seen of some examples. Tallies of batches, steps and ranks merge into one, so that
// every metric is over the whole and never a mean of means.

#include <limits>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace shardtune {

class World;

struct Tally {
  struct Figure {
    double sum = 0;
    double weight = 0;
    double least = std::numeric_limits<double>::infinity();
    double most = -std::numeric_limits<double>::infinity();

    void add(double value, double its_weight = 1);
    void merge(const Figure& other);
    // NaN if nothing was seen.
    double mean() const { return sum / weight; }
  };

  std::map<std::string, Figure> figures;
  std::map<std::string, std::vector<float>> lists;  // for metrics that are no mean

  // A value of weight 0 is not seen.
  void add(const std::string& name, double value, double weight = 1);
  void append(const std::string& name, std::span<const float> values);
  void merge(const Tally& other);
  // Both are empty for a name that was never seen.
  Figure figure(const std::string& name) const;
  std::span<const float> list(const std::string& name) const;

  auto fields() { return std::tie(figures, lists); }
};

// Collective.
Tally over_all_ranks(const Tally& own, const World& world);

}  // namespace shardtune
