#pragma once
// Sound files: WAV, FLAC, MP3 and whatever else libsndfile reads.

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/files.h"
#include "data/example.h"

namespace shardtune::data {

struct Clip {
  std::vector<float> samples;  // the mean of the channels
  int sample_rate = 0;
};

using TakeBlock = std::function<void(const Clip&)>;

// Hands over the samples a block at a time. Refuses a file that is missing, damaged or empty.
void stream_clip(const Path& path, const TakeBlock& take);
// Also refuses one that is longer than `max_seconds`.
Clip read_clip(const Path& path, double max_seconds);

class OpenClip;

// Never seeks, since an MP3 comes out wrong after that. It decodes on from the last stretch
// instead, so it is quickest when they are read in order. Thread-safe.
class StretchReader {
 public:
  Clip read(const Path& path, Stretch stretch);

 private:
  std::mutex mutex_;
  std::shared_ptr<OpenClip> last_;
};

std::vector<float> resample(const Clip& clip, int sample_rate);

}  // namespace shardtune::data
