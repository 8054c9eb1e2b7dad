#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/kernel_test.h"

namespace shardtune::test {
namespace {

struct Draws {
  Grid tokens;
  Grid log_probs;
};

// Row r has the key r.
Draws draw(Backend& backend, const Grid& logits, SampleArgs args,
           const std::vector<int32_t>& seen = {}) {
  const int64_t rows = logits.rows();
  Rig rig(backend, backend.target().dtype);
  std::vector<uint32_t> keys(2 * rows);
  std::vector<int32_t> all_seen;
  for (int64_t row = 0; row < rows; ++row) {
    keys[(2 * row) + (row % 2)] = static_cast<uint32_t>(row);
    all_seen.insert(all_seen.end(), seen.begin(), seen.end());
  }
  args.logits = rig.fill("logits", rig.blank("logits", rows, logits.cols(), 11), logits);
  args.keys = rig.upload("keys", keys);
  if (!seen.empty())
    args.seen = {rig.upload("seen", all_seen), DType::I32, rows, std::ssize(seen),
                 std::ssize(seen)};
  args.tokens = rig.output("tokens", rig.blank_of(DType::I32, "tokens", rows, 1)).as<int32_t>();
  args.log_probs = rig.output("log", rig.blank_of(DType::F32, "log", rows, 1)).as<float>();
  args.workspace = rig.workspace(sample_workspace_bytes(rows, logits.cols()));
  backend.sample(args);
  const std::vector<Result> results = rig.finish();
  EXPECT_EQ(rig.faults(), std::vector<std::string>());
  return {results[0].values, results[1].values};
}

Grid repeated(const std::vector<double>& row, int64_t rows) {
  return Grid::of(rows, std::ssize(row), [&](int64_t /*i*/, int64_t j) { return row[j]; });
}

std::vector<double> softmax(std::vector<double> scores) {
  for (double& score : scores) score = std::exp(score);
  const double total = std::reduce(scores.begin(), scores.end());
  for (double& score : scores) score /= total;
  return scores;
}

std::vector<double> exact_distribution(std::vector<double> scores, const Filters& filters,
                                       const std::vector<int32_t>& seen) {
  for (int32_t token = 0; double& score : scores) {
    if (std::ranges::count(seen, token++) > 0)
      score *= score > 0 ? 1 / filters.repetition_penalty : filters.repetition_penalty;
    score /= filters.temperature;
  }
  // A rule sees a token's chance, and how many chances are larger, and their sum.
  const auto drop_if = [&](auto rule) {
    const std::vector<double> chances = softmax(scores);
    for (size_t token = 0; token < scores.size(); ++token) {
      std::vector<double> larger = chances;
      std::erase_if(larger, [&](double other) { return other <= chances[token]; });
      if (rule(chances[token] / std::ranges::max(chances), larger)) scores[token] = -INFINITY;
    }
  };
  drop_if([&](double, auto& larger) {
    return filters.top_k > 0 && std::ssize(larger) >= filters.top_k;
  });
  drop_if([&](double, auto& larger) {
    return std::reduce(larger.begin(), larger.end()) >= filters.top_p;
  });
  drop_if([&](double share, auto&) { return share < filters.min_p; });
  return softmax(scores);
}

// Exact in every type, with a tie for the fourth place.
const std::vector<double> kLogits = {0.5, 2, -1, 1, -INFINITY, 1.5, 0, 0.5, -0.25, -2, -3};

TEST_P(Kernel, SampledFrequenciesAreThoseOfTheFilteredSoftmax) {
  constexpr int64_t kDraws = 20'000;
  const std::vector<int32_t> seen = {1, -1, 2, 1, 6};
  for (const Filters& filters : std::vector<Filters>{{.temperature = 1},
                                                     {.temperature = 0.5F},
                                                     {.temperature = 1, .top_k = 4},
                                                     {.temperature = 1, .top_k = 1},
                                                     {.temperature = 2, .top_k = 99},
                                                     {.temperature = 1, .top_p = 0.6F},
                                                     {.temperature = 1, .top_p = 0.01F},
                                                     {.temperature = 1, .min_p = 0.12F},
                                                     {.repetition_penalty = 3, .temperature = 1},
                                                     {1.5F, 1.5F, 7, 0.9F, 0.2F}}) {
    SCOPED_TRACE(fmt::format("penalty {}, T {}, k {}, p {}, min {}", filters.repetition_penalty,
                             filters.temperature, filters.top_k, filters.top_p, filters.min_p));
    const Grid tokens =
        draw(backend(), repeated(kLogits, kDraws), {.filters = filters}, seen).tokens;
    std::vector<double> counts(kLogits.size());
    for (int64_t row = 0; row < kDraws; ++row) ++counts.at(static_cast<size_t>(tokens(row, 0)));
    for (size_t token = 0; const double chance : exact_distribution(kLogits, filters, seen)) {
      const double deviation = std::sqrt(kDraws * chance * (1 - chance));
      EXPECT_NEAR(counts[token], kDraws * chance, 4 * deviation) << "token " << token;
      ++token;
    }
  }
}

TEST_P(Kernel, SamplingALargeVocabularyGivesTheCpusTokens) {
  const std::unique_ptr<Backend> cpu = make_cpu_backend();
  const Grid logits = normal("logits", 12, 50'021, 3).rounded_to(dtype());
  for (const Filters& filters :
       std::vector<Filters>{{}, {.temperature = 1, .top_p = 0.3F}, {1.2F, 0.7F, 50, 0.9F, 0.01F}}) {
    const SampleArgs args{.soft_cap = 30, .filters = filters, .log_prob_temperature = 2};
    const Draws found = draw(backend(), logits, args, {7, 50'020});
    EXPECT_EQ(draw(*cpu, logits, args, {7, 50'020}).tokens.mismatch(found.tokens, 0), "");
    for (int64_t row = 0; row < logits.rows(); ++row) {
      std::vector<double> scores(logits.cols());
      for (int64_t j = 0; j < logits.cols(); ++j) scores[j] = 15 * std::tanh(logits(row, j) / 30);
      EXPECT_NEAR(found.log_probs(row, 0),
                  std::log(softmax(scores).at(static_cast<size_t>(found.tokens(row, 0)))), 1e-4);
    }
  }
}

TEST_P(Kernel, GreedySamplingTakesTheFirstLargestAfterThePenalty) {
  const Grid logits = repeated({1, 3, 2, 3}, 1);
  EXPECT_EQ(draw(backend(), logits, {}).tokens(0, 0), 1);
  EXPECT_EQ(draw(backend(), logits, {.filters = {.repetition_penalty = 2}}, {1, 3}).tokens(0, 0),
            2);
}

TEST_P(Kernel, NoTokenIsDrawnFromLogitsThatAreNotFinite) {
  Grid logits = repeated({1, 2, 3}, 3);
  logits(0, 1) = NAN;
  logits(1, 0) = INFINITY;
  logits.set_block(2, 0, Grid(1, 3, -INFINITY));
  for (const float temperature : {0.0F, 1.0F}) {
    const SampleArgs args{.soft_cap = 30, .filters = {.temperature = temperature, .top_p = 0.5F}};
    EXPECT_EQ(Grid(3, 1, kNoPrediction).mismatch(draw(backend(), logits, args).tokens, 0), "");
  }
}

}  // namespace
}  // namespace shardtune::test
