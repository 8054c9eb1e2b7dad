#include "data/audio/clip.h"

#include <sndfile.h>
#include <soxr.h>

#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>

#include "core/error.h"
#include "core/math.h"

namespace shardtune::data {
namespace {

constexpr sf_count_t kBlockFrames = 4096;
constexpr int kMaxSampleRate = 768'000;

using SoundFile = std::unique_ptr<SNDFILE, decltype(&sf_close)>;

SoundFile open_sound(const Path& path, SF_INFO& info) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    refuse("the clip {} does not exist; paths start from the listing's folder", path.string());
  }
  static std::mutex mutex;  // libsndfile keeps the cause of a failed open in a global
  const std::scoped_lock lock(mutex);
  SoundFile file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  if (!file) refuse("cannot read the clip {}: {}", path.string(), sf_strerror(nullptr));
  if (info.samplerate > kMaxSampleRate) {
    refuse("the clip {} claims {} samples a second", path.string(), info.samplerate);
  }
  return file;
}

}  // namespace

Clip read_clip(const Path& path, double max_seconds) {
  SF_INFO info{};
  const SoundFile file = open_sound(path, info);
  Clip clip{.sample_rate = info.samplerate};
  std::vector<float> block(kBlockFrames * info.channels);
  // Compressed files may only estimate their length, so the samples are counted.
  while (const sf_count_t frames = sf_readf_float(file.get(), block.data(), kBlockFrames)) {
    for (auto frame = block.begin(); frame != block.begin() + frames * info.channels;
         frame += info.channels) {
      const float sum = std::accumulate(frame, frame + info.channels, 0.0F);
      if (!std::isfinite(sum)) refuse("the clip {} has a sample that is no number", path.string());
      clip.samples.push_back(sum / static_cast<float>(info.channels));
    }
    if (static_cast<double>(clip.samples.size()) > max_seconds * info.samplerate) {
      refuse(
          "the clip {} lasts {:.2f} s but the model hears {} s; split it and its transcript, or "
          "set skip_bad_rows",
          path.string(), static_cast<double>(info.frames) / info.samplerate, max_seconds);
    }
    if (sf_error(file.get()) != SF_ERR_NO_ERROR) break;
  }
  if (sf_error(file.get()) != SF_ERR_NO_ERROR) {
    refuse("the clip {} is damaged: {}", path.string(), sf_strerror(file.get()));
  }
  if (clip.samples.empty()) refuse("the clip {} holds no sound", path.string());
  return clip;
}

std::vector<float> resample(const Clip& clip, int sample_rate) {
  if (clip.sample_rate == sample_rate) return clip.samples;
  std::vector<float> samples(ceil_div(std::ssize(clip.samples) * sample_rate, clip.sample_rate));
  const soxr_error_t error =
      soxr_oneshot(clip.sample_rate, sample_rate, 1, clip.samples.data(), clip.samples.size(),
                   nullptr, samples.data(), samples.size(), nullptr, nullptr, nullptr, nullptr);
  if (error != nullptr) fail("cannot resample from {} Hz: {}", clip.sample_rate, error);
  return samples;
}

}  // namespace shardtune::data
