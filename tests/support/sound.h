#pragma once
// Sound files for tests.

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string>
#include <vector>

#include "core/bytes.h"

namespace shardtune::test {

struct Tone {
  double hertz = 0;  // 0 is silence
  double seconds = 0;
};

// One tone after another, as a 16 kHz WAV file.
inline std::string wav_of(const std::vector<Tone>& tones) {
  constexpr uint32_t kRate = 16000;
  std::vector<int16_t> samples;
  for (const auto& [hertz, seconds] : tones) {
    for (int64_t i = 0; i < std::llround(seconds * kRate); ++i) {
      const double turns = hertz * static_cast<double>(i) / kRate;
      samples.push_back(static_cast<int16_t>(8000 * std::sin(2 * std::numbers::pi * turns)));
    }
  }
  const auto size = static_cast<uint32_t>(samples.size() * sizeof(int16_t));
  std::string bytes = "RIFF" + to_bytes(36 + size) + "WAVEfmt ";
  for (const uint32_t word : {16U, 0x10001U, kRate, 2 * kRate, 0x100002U}) bytes += to_bytes(word);
  bytes += "data" + to_bytes(size);
  return bytes.append(reinterpret_cast<const char*>(samples.data()), size);
}

}  // namespace shardtune::test
