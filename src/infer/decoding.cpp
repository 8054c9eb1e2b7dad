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

int64_t max_new_tokens(const Setup& setup) {
  return setup.options.run.max_new_tokens.value_or(setup.objective->usual_new_tokens());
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
                                const Tokenizer* tokenizer) {
  std::vector<int32_t> ids = setup.model.facts().eos_ids;
  ids.insert(ids.end(), dataset.findings().end_ids.begin(), dataset.findings().end_ids.end());
  if (const auto eos = tokenizer != nullptr ? tokenizer->eos_id() : std::nullopt)
    ids.push_back(*eos);
  return ids;
}

std::vector<Answer> answer_share(Runner& runner, const data::Dataset& dataset,
                                 std::span<const int64_t> share, std::span<const int32_t> end_ids) {
  MicroBatch batch = make_batch(runner.objective(), Examples::of(dataset), share);
  GreedyRequest request{.source = std::move(batch.source),
                        .features = std::move(batch.features),
                        .end_ids = end_ids,
                        .suppressed = suppressed_in(runner.setup()),
                        .on_progress = [&] { runner.job().progress(); }};
  for (const int64_t index : share)
    request.prompts.push_back(prompt_of(runner.setup(), dataset[index]));
  return decode_greedily(runner.engine(), runner.world(), std::move(request));
}

}  // namespace

Suppressed suppressed_in(const Setup& setup) {
  return setup.options.data.suppress_tokens ? setup.model.facts().suppressed : Suppressed();
}

Workload with_decoding(Workload workload, const Setup& setup, const data::Dataset& dataset,
                       int64_t batch_size) {
  DecodeLimits limits{.sequences = std::min(batch_size, dataset.size()),
                      .suppresses_tokens = !suppressed_in(setup).empty()};
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const Prompt prompt = prompt_of(setup, dataset[index]);
    limits.length = std::max(limits.length, std::ssize(prompt.ids) + prompt.max_new_tokens);
  }
  workload.limits = widest(workload.limits, limits_for(Examples::of(dataset), limits.sequences));
  workload.limits.labels = std::max(workload.limits.labels, limits.sequences);
  workload.decoding = limits;
  return workload;
}

Generated expected_answer(const Setup& setup, const data::Example& example,
                          const Tokenizer* tokenizer, Specials specials) {
  // An encoder-decoder's labels are its answer alone.
  const bool continues = setup.model.facts().source == Source::None;
  Generated answer{{example.labels.begin() + (continues ? std::ssize(example.prompt) : 0),
                    example.labels.end()}};
  std::erase(answer.ids, data::kIgnoredLabel);
  const std::vector<int32_t> end_ids = end_ids_of(setup, setup.data.validation, tokenizer);
  if (!answer.ids.empty() && std::ranges::count(end_ids, answer.ids.back()) > 0)
    answer.ids.pop_back();
  if (tokenizer != nullptr) answer.text = tokenizer->decode(answer.ids, specials);
  if (!example.reference.empty()) answer.text = example.reference;
  return answer;
}

std::vector<Generated> generate(Runner& runner, const data::Dataset& dataset, Specials specials,
                                const std::function<bool()>& interrupted) {
  const Setup& setup = runner.setup();
  const World& world = runner.world();
  const int64_t batch_size =
      runner.engine().plan().request.program(programs::kDecode).caches_keys.value().sequences;
  const std::unique_ptr<Tokenizer> tokenizer = tokenizer_of(setup);
  const std::vector<int32_t> end_ids = end_ids_of(setup, dataset, tokenizer.get());

  std::map<int64_t, Answer> own;
  for (const Round& round :
       deal_all(Examples::of(dataset), world.size(), batch_size, runner.limits())) {
    if (interrupted && interrupted()) return {};
    const std::vector<int64_t>& share = round.shares[world.rank()];
    const std::vector<Answer> answers = answer_share(runner, dataset, share, end_ids);
    for (size_t i = 0; i < share.size(); ++i) own[share[i]] = answers[i];
  }

  std::vector<Generated> all;
  size_t cut = 0;
  for (const auto& [ids, ended] : gather_by_example(world, own, dataset.size())) {
    cut += ended ? 0 : 1;
    all.push_back(
        {ids, tokenizer ? std::optional(tokenizer->decode(ids, specials)) : std::nullopt});
  }
  if (cut > 0) {
    log::warn(
        "{} of {} answers were cut short by max_new_tokens ({}) or by the model's last position",
        cut, all.size(), max_new_tokens(setup));
  }
  return all;
}

}  // namespace shardtune
