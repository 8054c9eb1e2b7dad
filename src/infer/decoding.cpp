#include "infer/decoding.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "infer/greedy.h"
#include "parallel/by_example.h"
#include "setup/batches.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

constexpr int64_t kDefaultNewTokens = 128;
// Ends the ids of an answer that was cut short, on their way between ranks.
constexpr int32_t kCutMark = -1;

int64_t max_new_tokens(const Setup& setup) {
  const bool decoder_only = setup.task == Task::CausalLm;
  return setup.options.max_new_tokens.value_or(decoder_only ? kDefaultNewTokens
                                                            : setup.options.max_target_length);
}

Prompt prompt_of(const Setup& setup, const data::Example& example) {
  if (example.prompt.empty()) {
    refuse("row {} has no prompt to continue; give it some text, or earlier turns",
           example.row + 1);
  }
  Prompt prompt{example.prompt, max_new_tokens(setup)};
  // The last new token is never fed back, so it needs no position.
  if (const int64_t limit = setup.model.facts().max_positions; limit > 0) {
    prompt.max_new_tokens = std::min(prompt.max_new_tokens, limit + 1 - std::ssize(prompt.ids));
  }
  return prompt;
}

// Models name their end token in up to three places, and a chat template may train another.
std::vector<int32_t> end_ids_of(const Setup& setup, const data::Dataset& dataset,
                                const std::optional<Tokenizer>& tokenizer) {
  std::vector<int32_t> ids = setup.model.facts().eos_ids;
  ids.insert(ids.end(), dataset.findings().end_ids.begin(), dataset.findings().end_ids.end());
  if (const auto eos = tokenizer ? tokenizer->eos_id() : std::nullopt) ids.push_back(*eos);
  return ids;
}

std::vector<Answer> answer_share(Runner& runner, const data::Dataset& dataset,
                                 std::span<const int64_t> share, std::span<const int32_t> end_ids) {
  MicroBatch batch = make_batch(dataset, share, runner.setup().model.facts());
  GreedyRequest request{.source = std::move(batch.source),
                        .features = std::move(batch.features),
                        .end_ids = end_ids,
                        .on_progress = [&] { runner.job().progress(); }};
  for (const int64_t index : share)
    request.prompts.push_back(prompt_of(runner.setup(), dataset[index]));
  return decode_greedily(runner.engine(), runner.world(), std::move(request));
}

}  // namespace

Workload with_decoding(Workload workload, const Setup& setup, const data::Dataset& dataset,
                       int64_t batch_size) {
  DecodeLimits limits{.sequences = std::min(batch_size, dataset.size())};
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const Prompt prompt = prompt_of(setup, dataset[index]);
    limits.length = std::max(limits.length, std::ssize(prompt.ids) + prompt.max_new_tokens);
  }
  workload.limits = widest(workload.limits, limits_for(dataset, limits.sequences));
  workload.limits.labels = std::max(workload.limits.labels, limits.sequences);
  workload.decoding = limits;
  return workload;
}

std::vector<Generated> generate(Runner& runner, const data::Dataset& dataset,
                                const std::function<bool()>& interrupted) {
  const Setup& setup = runner.setup();
  const World& world = runner.world();
  const std::optional<DecodeLimits>& limits = runner.engine().plan().request.decoding;
  ST_ASSERT(limits.has_value());
  std::optional<Tokenizer> tokenizer;
  if (Tokenizer::exists_in(setup.folder)) tokenizer = Tokenizer::open(setup.folder);
  const std::vector<int32_t> end_ids = end_ids_of(setup, dataset, tokenizer);

  ByExample<int32_t> mine;
  for (const Round& round : deal_all(dataset, world.size(), limits->sequences, runner.limits())) {
    if (interrupted && interrupted()) return {};
    const std::vector<int64_t>& share = round.shares[world.rank()];
    std::vector<Answer> answers = answer_share(runner, dataset, share, end_ids);
    for (size_t i = 0; i < share.size(); ++i) {
      if (!answers[i].ended) answers[i].ids.push_back(kCutMark);
      mine.add(share[i], answers[i].ids);
    }
  }

  std::vector<Generated> all;
  size_t cut = 0;
  for (std::vector<int32_t>& ids : mine.gather(world, dataset.size())) {
    cut += std::erase(ids, kCutMark);
    all.push_back(
        {ids, tokenizer ? std::optional(tokenizer->decode(ids, Specials::Without)) : std::nullopt});
  }
  if (cut > 0) {
    log::warn(
        "{} of {} answers were cut short by max_new_tokens ({}) or by the model's last position",
        cut, all.size(), max_new_tokens(setup));
  }
  return all;
}

}  // namespace shardtune
