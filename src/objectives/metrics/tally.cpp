#include "objectives/metrics/tally.h"

#include <algorithm>

#include "parallel/world.h"

namespace shardtune {

void Tally::Figure::add(double value, double its_weight) {
  merge({value * its_weight, its_weight, value, value});
}

void Tally::Figure::merge(const Figure& other) {
  *this = {sum + other.sum, weight + other.weight, std::min(least, other.least),
           std::max(most, other.most)};
}

void Tally::add(const std::string& name, double value, double weight) {
  if (weight != 0) figures[name].add(value, weight);
}

void Tally::append(const std::string& name, std::span<const float> values) {
  std::vector<float>& list = lists[name];
  list.insert(list.end(), values.begin(), values.end());
}

void Tally::merge(const Tally& other) {
  for (const auto& [name, figure] : other.figures) figures[name].merge(figure);
  for (const auto& [name, values] : other.lists) append(name, values);
}

Tally::Figure Tally::figure(const std::string& name) const {
  return figures.contains(name) ? figures.at(name) : Figure();
}

std::span<const float> Tally::list(const std::string& name) const {
  return lists.contains(name) ? lists.at(name) : std::span<const float>();
}

Tally over_all_ranks(const Tally& own, const World& world) {
  Tally all;
  for (const Tally& tally : world.all_gather(own)) all.merge(tally);
  return all;
}

}  // namespace shardtune
