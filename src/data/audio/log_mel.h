#pragma once
// Whisper's input features.

#include <cstdint>
#include <span>
#include <vector>

namespace shardtune::data {

inline constexpr int kSampleRate = 16000;
inline constexpr int kHopSamples = 160;

constexpr double seconds_of_frames(int64_t frames) {
  return static_cast<double>(frames * kHopSamples) / kSampleRate;
}

// [frames, mel_bins], of samples at kSampleRate followed by silence.
std::vector<float> log_mel(std::span<const float> samples, int64_t frames, int64_t mel_bins);

}  // namespace shardtune::data
