#pragma once
// Draws completions of prompts, many rows at a time. A finished row's place goes to a waiting one.

#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>
#include <vector>

#include "infer/stop_strings.h"
#include "runtime/engine/engine.h"

namespace shardtune {

struct Prompt {
  std::vector<int32_t> ids;    // not empty
  int64_t max_new_tokens = 0;  // for each sample; at least 1
  // One for each sample. A draw follows from this key, the position and the logits alone.
  std::vector<uint64_t> keys;
};

enum class Ending : uint8_t { Limit, EndToken, StopString };

struct Completion {
  std::vector<int32_t> ids;      // with the token that ended it
  std::vector<float> log_probs;  // of each, over the whole vocabulary; see SamplingRoom
  Ending ending = Ending::Limit;

  bool ended() const { return ending != Ending::Limit; }
  std::vector<int32_t> without_end_token() const {
    return {ids.begin(), ids.end() - (ending == Ending::EndToken ? 1 : 0)};
  }
  auto fields() { return std::tie(ids, log_probs, ending); }
};

// What an encoder reads for one prompt, as in MicroBatch.
struct EncoderInput {
  std::vector<int32_t> ids;
  std::vector<float> features;
};

struct SampleRequest {
  std::vector<Prompt> prompts;  // this rank's own; may be none
  // For an encoder-decoder. It is asked once for each prompt, shortly before that starts.
  std::function<EncoderInput(size_t prompt)> source;
  std::vector<int32_t> end_ids;  // may be none
  StopStrings stop;

  // The rest are optional. This one is collective: every rank asks it equally often.
  std::function<bool()> interrupted;
  // After each run of the model, and after each token that a completion gains.
  std::function<void(const MicroBatch&)> on_pass;
  std::function<void(const Completion&)> on_token;
};

// By prompt, and then by sample.
using Completions = std::vector<std::vector<Completion>>;

// Collective, also for a rank with no prompts. The engine's workload must come from with_sampling.
// Nothing lasts in the arena from one call to the next, so other programs may run in between.
// Returns nothing, on every rank, if it is interrupted. Throws if a logit is not finite.
std::optional<Completions> sample_completions(Engine& engine, const World& world,
                                              const SampleRequest& request);

}  // namespace shardtune
