#include "objectives/metrics/tally.h"

#include <algorithm>

#include "parallel/world.h"

namespace shardtune {
namespace {

void add_to(Tally::Figure& figure, const Tally::Figure& more) {
  figure = {figure.sum + more.sum, figure.weight + more.weight, std::min(figure.least, more.least),
            std::max(figure.most, more.most)};
}

}  // namespace

void Tally::add(const std::string& name, double value, double weight) {
  if (weight != 0) add_to(figures[name], {value * weight, weight, value, value});
}

void Tally::append(const std::string& name, std::span<const float> values) {
  std::vector<float>& list = lists[name];
  list.insert(list.end(), values.begin(), values.end());
}

void Tally::merge(const Tally& other) {
  for (const auto& [name, figure] : other.figures) add_to(figures[name], figure);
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
