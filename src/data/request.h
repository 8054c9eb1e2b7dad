#pragma once
// What a load of data is given.

#include <cstdint>
#include <functional>

#include "core/files.h"
#include "data/settings.h"

namespace shardtune::data {

class Encoder;

enum class Purpose : uint8_t {
  Loss,       // rows need their answers, and data with no label at all is refused
  Prediction  // answers are optional and never part of the input
};

// How the ranks of a job share a load. The defaults are a lone process's.
struct Turns {
  std::function<uint64_t(const std::function<uint64_t()>&)> once_a_node = [](const auto& work) {
    return work();
  };
  std::function<void(const std::function<void()>&)> root_first = [](const auto& work) { work(); };
};

struct Request {
  Settings settings;  // with lengths that are within the model's limits
  const Encoder* encoder = nullptr;
  Path tokenizer_folder;             // opened only if a row holds text
  int64_t vocabulary = 0;            // the embedding's rows; other ids are refused
  bool model_is_multimodal = false;  // so a row's images are surely meant for it

  // These do not change the result.
  Path cache_folder;                  // empty: the user's
  int threads = 0;                    // 0: every core that the process may use
  std::function<void()> on_progress;  // called on the loading thread while it works or waits
  Turns turns;
};

}  // namespace shardtune::data
