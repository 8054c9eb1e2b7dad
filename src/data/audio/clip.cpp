#include "data/audio/clip.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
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
  if (!file) {
    const bool is_foreign = sf_error(nullptr) == SF_ERR_UNRECOGNISED_FORMAT;
    refuse("cannot read the clip {}: {}", path.string(),
           is_foreign ? "its format is unknown; convert it to WAV, FLAC, MP3 or Ogg"
                      : sf_strerror(nullptr));
  }
  if (info.samplerate > kMaxSampleRate) {
    refuse("the clip {} claims {} samples a second", path.string(), info.samplerate);
  }
  return file;
}

void append_block(Clip& clip, const Clip& block) {
  clip.sample_rate = block.sample_rate;
  clip.samples.insert(clip.samples.end(), block.samples.begin(), block.samples.end());
}

}  // namespace

class OpenClip {
 public:
  explicit OpenClip(const Path& path) : path_(path), file_(open_sound(path, info_)) {}

  const Path& path() const { return path_; }
  int64_t position() const { return position_; }
  double stated_seconds() const { return static_cast<double>(info_.frames) / info_.samplerate; }

  // Compressed files may only estimate their length, so the samples are counted.
  void stream_until(int64_t end, const TakeBlock& take) {
    Clip mixed{.sample_rate = info_.samplerate};
    std::vector<float> block(kBlockFrames * info_.channels);
    while (position_ < end) {
      const sf_count_t frames =
          sf_readf_float(file_.get(), block.data(), std::min(kBlockFrames, end - position_));
      if (sf_error(file_.get()) != SF_ERR_NO_ERROR)
        refuse("the clip {} is damaged: {}", path_.string(), sf_strerror(file_.get()));
      if (frames == 0 && position_ == 0) refuse("the clip {} holds no sound", path_.string());
      if (frames == 0) return;
      mixed.samples.clear();
      for (auto frame = block.begin(); frame != block.begin() + frames * info_.channels;
           frame += info_.channels) {
        const float sum = std::accumulate(frame, frame + info_.channels, 0.0F);
        if (!std::isfinite(sum))
          refuse("the clip {} has a sample that is no number", path_.string());
        mixed.samples.push_back(sum / static_cast<float>(info_.channels));
      }
      position_ += frames;
      take(mixed);
    }
  }

 private:
  Path path_;
  SF_INFO info_{};
  SoundFile file_;
  int64_t position_ = 0;
};

void stream_clip(const Path& path, const TakeBlock& take) {
  OpenClip(path).stream_until(INT64_MAX, take);
}

Clip read_clip(const Path& path, double max_seconds) {
  OpenClip file(path);
  Clip clip;
  file.stream_until(INT64_MAX, [&](const Clip& block) {
    append_block(clip, block);
    if (static_cast<double>(clip.samples.size()) <= max_seconds * clip.sample_rate) return;
    refuse(
        "the clip {} lasts {:.2f} s but the model hears {} s; split it and its transcript, or "
        "set skip_bad_rows",
        path.string(), file.stated_seconds(), max_seconds);
  });
  return clip;
}

Clip StretchReader::read(const Path& path, Stretch stretch) {
  const std::scoped_lock lock(mutex_);
  if (!last_ || last_->path() != path || last_->position() > stretch.first)
    last_ = std::make_shared<OpenClip>(path);
  last_->stream_until(stretch.first, [](const Clip&) {});
  Clip clip;
  last_->stream_until(stretch.end, [&](const Clip& block) { append_block(clip, block); });
  if (last_->position() < stretch.end)
    refuse("the clip {} has become shorter since it was first read", path.string());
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
