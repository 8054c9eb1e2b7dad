#include "infer/decoding.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "infer/sampling.h"
#include "parallel/by_example.h"
#include "setup/batches.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

// Longest first, so that ranks get like amounts, and the last rows to start are quick ones.
std::vector<int64_t> share_of_rank(const data::Dataset& dataset, const World& world) {
  std::vector<int64_t> work(dataset.size());
  for (int64_t i = 0; i < dataset.size(); ++i) work[i] = work_of(dataset.sizes(i));
  const std::vector<int64_t> order = heaviest_first(work);
  std::vector<int64_t> share;
  for (size_t i = world.rank(); i < order.size(); i += world.size()) share.push_back(order[i]);
  return share;
}

Prompt prompt_of(const Setup& setup, const data::Dataset& dataset, int64_t index, int64_t samples) {
  Prompt prompt{dataset[index].prompt};
  prompt.max_new_tokens = setup.objective->new_tokens_after(std::ssize(prompt.ids));
  for (int64_t sample = 0; sample < samples; ++sample)
    prompt.keys.push_back(sample_key(setup.options.batch.seed, 0, index, sample));
  return prompt;
}

}  // namespace

int64_t answers_at_a_time(const Options& options) {
  constexpr int64_t kEnoughForAGpu = 64;
  const bool is_given = options.batch.per_device_eval_batch_size ||
                        options.flags.contains("per_device_train_batch_size");
  return is_given ? options.batch.eval_batch_size() : kEnoughForAGpu;
}

Workload with_decoding(Workload workload, const Setup& setup, const data::Dataset& dataset,
                       int64_t batch_size, int64_t samples) {
  SamplingRoom room{.sequences = std::min(batch_size, dataset.size() * samples),
                    .samples = samples};
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const data::Example example = dataset[index];
    if (example.prompt.empty()) {
      refuse("row {} has no prompt to continue; give it some text, or earlier turns",
             example.row + 1);
    }
    room.prompt_length = std::max(room.prompt_length, std::ssize(example.prompt));
    room.new_tokens =
        std::max(room.new_tokens, setup.objective->new_tokens_after(std::ssize(example.prompt)));
    room.source_length = std::max(room.source_length, dataset.sizes(index).longest_source);
  }
  return with_sampling(std::move(workload), setup, room);
}

EncoderInput encoder_input(const Objective& objective, const data::Dataset& dataset,
                           int64_t index) {
  MicroBatch batch = make_batch(objective, Examples::of(dataset), {&index, 1});
  return {std::move(batch.source.ids), std::move(batch.features)};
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
  const DecodeSpec& spec = decode_spec_of(runner.engine().plan());
  const std::unique_ptr<Tokenizer> tokenizer = tokenizer_of(setup);
  const std::vector<int64_t> share = share_of_rank(dataset, world);
  SampleRequest request{.end_ids = end_ids_of(setup, dataset, tokenizer.get()),
                        .stop = stop_strings_of(setup, tokenizer.get(), specials),
                        .interrupted = interrupted,
                        .on_pass = [&](const MicroBatch&) { runner.job().progress(); }};
  for (const int64_t index : share)
    request.prompts.push_back(prompt_of(setup, dataset, index, spec.samples));
  if (spec.source_length > 0)
    request.source = [&](size_t i) { return encoder_input(runner.objective(), dataset, share[i]); };

  std::optional<Completions> completions = sample_completions(runner.engine(), world, request);
  if (!completions) return {};
  std::map<int64_t, std::vector<Completion>> own;
  for (size_t i = 0; i < share.size(); ++i) own[share[i]] = std::move((*completions)[i]);

  std::vector<Generated> all;
  size_t cut = 0;
  for (const std::vector<Completion>& samples : gather_by_example(world, own, dataset.size())) {
    for (const Completion& drawn : samples) {
      Generated& answer =
          all.emplace_back(Generated{.ids = drawn.without_end_token(), .drawn = drawn});
      if (tokenizer) answer.text = request.stop.cut(tokenizer->decode(answer.ids, specials));
      cut += drawn.ended() ? 0 : 1;
    }
  }
  if (cut > 0) {
    log::warn(
        "{} of {} answers were cut short by max_new_tokens ({}) or by the model's last position",
        cut, all.size(), setup.objective->max_new_tokens());
  }
  return all;
}

}  // namespace shardtune
