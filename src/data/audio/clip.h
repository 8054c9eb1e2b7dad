#pragma once
// Sound files: WAV, FLAC, MP3 and whatever else libsndfile reads.

#include <vector>

#include "core/files.h"

namespace shardtune::data {

struct Clip {
  std::vector<float> samples;  // the mean of the channels
  int sample_rate = 0;
};

// Refuses a file that is missing, damaged, empty or longer than `max_seconds`.
Clip read_clip(const Path& path, double max_seconds);

std::vector<float> resample(const Clip& clip, int sample_rate);

}  // namespace shardtune::data
