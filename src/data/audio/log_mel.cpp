#include "data/audio/log_mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace shardtune::data {
namespace {

constexpr int kWindow = 400;
constexpr int kSide = 20;  // the transform is two rounds of this size
constexpr int kFrequencies = kWindow / 2 + 1;
constexpr double kFloor = 1e-10;
constexpr float kRangeDecades = 8;
static_assert(kSide * kSide == kWindow);

using Frame = std::array<double, kWindow>;
using Spectrum = std::array<double, kFrequencies>;

// The power spectrum of a Hann-windowed frame, by one Cooley-Tukey split: with n = 20a + b and
// k = c + 20d, sum over a for each (c, b), then over b for each k.
class PowerSpectrum {
 public:
  PowerSpectrum() {
    for (int n = 0; n < kWindow; ++n) {
      cos_[n] = std::cos(2 * std::numbers::pi * n / kWindow);
      sin_[n] = -std::sin(2 * std::numbers::pi * n / kWindow);
    }
    for (int k = 0; k < kFrequencies; ++k) {
      for (int b = 0; b < kSide; ++b) {
        turn_cos_[k][b] = cos_[k * b % kWindow];
        turn_sin_[k][b] = sin_[k * b % kWindow];
      }
    }
  }

  Spectrum operator()(Frame frame) const {
    for (int n = 0; n < kWindow; ++n) frame[n] *= (1 - cos_[n]) / 2;
    std::array<Row, kSide> real{};
    std::array<Row, kSide> imaginary{};
    for (int c = 0; c < kSide; ++c) {
      for (int a = 0; a < kSide; ++a) {
        const int turn = a * c % kSide * kSide;
        for (int b = 0; b < kSide; ++b) {
          real[c][b] += frame[a * kSide + b] * cos_[turn];
          imaginary[c][b] += frame[a * kSide + b] * sin_[turn];
        }
      }
    }
    Spectrum power{};
    for (int k = 0; k < kFrequencies; ++k) {
      const int c = k % kSide;
      double x = 0;
      double y = 0;
      for (int b = 0; b < kSide; ++b) {
        x += real[c][b] * turn_cos_[k][b] - imaginary[c][b] * turn_sin_[k][b];
        y += real[c][b] * turn_sin_[k][b] + imaginary[c][b] * turn_cos_[k][b];
      }
      power[k] = x * x + y * y;
    }
    return power;
  }

 private:
  using Row = std::array<double, kSide>;

  Frame cos_{};
  Frame sin_{};
  std::array<Row, kFrequencies> turn_cos_{};
  std::array<Row, kFrequencies> turn_sin_{};
};

struct Filter {
  int first = 0;
  std::vector<double> weights;
};

// Triangles of equal area on Slaney's scale, which is linear below 1 kHz and logarithmic above.
std::vector<Filter> mel_filters(int64_t mel_bins) {
  constexpr double kKneeMel = 15;
  constexpr double kKneeHz = 1000;
  constexpr double kTopHz = kSampleRate / 2.0;
  const double step = std::log(6.4) / 27;
  const double top_mel = kKneeMel + std::log(kTopHz / kKneeHz) / step;
  const auto edge_hz = [&](int64_t edge) {
    const double mel = top_mel * static_cast<double>(edge) / static_cast<double>(mel_bins + 1);
    return kKneeHz * (mel < kKneeMel ? mel / kKneeMel : std::exp(step * (mel - kKneeMel)));
  };
  std::vector<Filter> filters(mel_bins);
  for (int64_t bin = 0; bin < mel_bins; ++bin) {
    const double low = edge_hz(bin);
    const double peak = edge_hz(bin + 1);
    const double high = edge_hz(bin + 2);
    for (int k = 0; k < kFrequencies; ++k) {
      const double hz = kTopHz * k / (kFrequencies - 1);
      const double height = std::min((hz - low) / (peak - low), (high - hz) / (high - peak));
      if (height <= 0) continue;
      if (filters[bin].weights.empty()) filters[bin].first = k;
      filters[bin].weights.push_back(height * 2 / (high - low));
    }
  }
  return filters;
}

// Centred on its hop; the padded signal is mirrored at both ends.
Frame frame_at(std::span<const float> samples, int64_t centre, int64_t padded_length) {
  Frame frame{};
  for (int n = 0; n < kWindow; ++n) {
    int64_t at = std::abs(centre + n - kWindow / 2);
    if (at >= padded_length) at = std::abs(2 * (padded_length - 1) - at);
    if (at < std::ssize(samples)) frame[n] = samples[at];
  }
  return frame;
}

}  // namespace

std::vector<float> log_mel(std::span<const float> samples, int64_t frames, int64_t mel_bins) {
  static const PowerSpectrum kPowerSpectrum;
  const std::vector<Filter> filters = mel_filters(mel_bins);
  std::vector<float> features(frames * mel_bins, static_cast<float>(std::log10(kFloor)));
  const int64_t heard = std::min(frames, (std::ssize(samples) + kWindow) / kHopSamples + 1);
  for (int64_t t = 0; t < heard; ++t) {
    const Spectrum power = kPowerSpectrum(frame_at(samples, t * kHopSamples, frames * kHopSamples));
    for (int64_t bin = 0; bin < mel_bins; ++bin) {
      const Filter& filter = filters[bin];
      const double energy = std::inner_product(filter.weights.begin(), filter.weights.end(),
                                               power.begin() + filter.first, 0.0);
      features[t * mel_bins + bin] = static_cast<float>(std::log10(std::max(energy, kFloor)));
    }
  }
  const float quietest = *std::max_element(features.begin(), features.end()) - kRangeDecades;
  for (float& value : features) value = (std::max(value, quietest) + 4) / 4;
  return features;
}

}  // namespace shardtune::data
