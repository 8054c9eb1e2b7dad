#pragma once
// What a load of data is given.

#include <cstdint>
#include <functional>

#include "core/bytes.h"
#include "core/files.h"
#include "data/settings.h"

namespace shardtune::data {

class Encoder;

enum class Purpose : uint8_t {
  Loss,       // rows need their answers, and data with no label at all is refused
  Prediction  // answers are optional and never part of the input
};

// How the ranks of a job share a load. The default is a lone process's.
struct Turns {
  using Work = std::function<std::string()>;
  // For work that rank 0 does for all. Should their data differ, that is found afterwards.
  static constexpr uint64_t kEveryRank = 0;

  // Collective. Of the ranks that give the same `alike`, the first works, and all get its result.
  std::function<std::string(uint64_t alike, const Work&)> share = [](uint64_t, const Work& work) {
    return work();
  };

  auto once(uint64_t alike, const auto& work) const {
    return from_bytes<decltype(work())>(share(alike, [&] { return to_bytes(work()); }));
  }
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
