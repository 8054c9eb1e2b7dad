#include "data/audio/stretches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/audio/clip.h"

namespace shardtune::data {
namespace {

constexpr int kTicksPerSecond = 100;
// To either side of a cut. Together they outlast the silence inside a word.
constexpr int64_t kPauseTicks = 20;

// How loud a clip is over time.
struct Loudness {
  std::vector<double> energies;  // of each tick
  int64_t samples = 0;
  int64_t tick_samples = 1;
  int sample_rate = 0;

  void add(const Clip& block) {
    sample_rate = block.sample_rate;
    tick_samples = std::max(1, sample_rate / kTicksPerSecond);
    for (const double sample : block.samples) {
      if (samples++ % tick_samples == 0) energies.push_back(0);
      energies.back() += sample * sample;
    }
  }

  double around(int64_t tick) const {
    return std::accumulate(energies.begin() + std::max<int64_t>(tick - kPauseTicks, 0),
                           energies.begin() + std::min(tick + kPauseTicks, std::ssize(energies)),
                           0.0);
  }

  // The latest of equals.
  int64_t quietest_tick(int64_t first, int64_t last) const {
    int64_t best = last;
    for (int64_t tick = last - 1; tick >= first; --tick) {
      if (around(tick) < around(best)) best = tick;
    }
    return best;
  }
};

}  // namespace

std::vector<Stretch> cut_at_pauses(const Path& path, double max_seconds) {
  Loudness loudness;
  stream_clip(path, [&](const Clip& block) { loudness.add(block); });
  const int64_t tick_samples = loudness.tick_samples;
  const int64_t most_samples = std::max<int64_t>(1, std::floor(max_seconds * loudness.sample_rate));
  const int64_t most_ticks = most_samples / tick_samples;
  // Whisper invents words for a scrap of sound, so the last stretch is not left too short.
  const int64_t latest_cut = loudness.samples / tick_samples - most_ticks / 6;

  std::vector<Stretch> stretches;
  int64_t start = 0;
  while (loudness.samples - start * tick_samples > most_samples) {
    const int64_t cut = loudness.quietest_tick(start + most_ticks - most_ticks / 3,
                                               std::min(start + most_ticks, latest_cut));
    stretches.push_back({start * tick_samples, cut * tick_samples});
    start = cut;
  }
  stretches.push_back({start * tick_samples, loudness.samples});
  return stretches;
}

}  // namespace shardtune::data
