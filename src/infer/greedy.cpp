#include "infer/greedy.h"

#include <algorithm>

#include "core/error.h"
#include "objectives/programs.h"

namespace shardtune {
namespace {

struct Sequence {
  std::vector<int32_t> unread;  // what the next call feeds; empty once it is finished
  int32_t position = 0;
  int64_t room = 0;
  int32_t full_length = 0;
  Answer answer;

  void take(int32_t token, std::span<const int32_t> end_ids) {
    position += static_cast<int32_t>(unread.size());
    unread.clear();
    answer.ended = std::ranges::count(end_ids, token) > 0;
    if (answer.ended) return;
    answer.ids.push_back(token);
    if (std::ssize(answer.ids) < room) unread.push_back(token);
  }
};

MicroBatch batch_of(const std::vector<Sequence>& sequences) {
  MicroBatch batch;
  TokenStream& tokens = batch.tokens;
  for (const Sequence& sequence : sequences) {
    for (int32_t i = 0; i < std::ssize(sequence.unread); ++i) {
      tokens.ids.push_back(sequence.unread[i]);
      tokens.positions.push_back(sequence.position + i);
    }
    tokens.offsets.push_back(static_cast<int32_t>(tokens.ids.size()));
    tokens.full_lengths.push_back(sequence.full_length);
    if (sequence.unread.empty()) continue;
    batch.label_rows.push_back(tokens.offsets.back() - 1);
    batch.labels.push_back(kNoLabel);
  }
  return batch;
}

}  // namespace

std::vector<Answer> decode_greedily(Engine& engine, const World& world, GreedyRequest request) {
  std::vector<Sequence> sequences;
  for (Prompt& prompt : request.prompts) {
    ST_ASSERT(!prompt.ids.empty() && prompt.max_new_tokens > 0);
    const auto full_length = static_cast<int32_t>(std::ssize(prompt.ids) + prompt.max_new_tokens);
    sequences.push_back({.unread = std::move(prompt.ids),
                         .room = prompt.max_new_tokens,
                         .full_length = full_length});
  }

  MicroBatch batch = batch_of(sequences);
  batch.source = request.source;
  batch.features = std::move(request.features);
  batch.suppressed = request.suppressed.always;
  std::ranges::copy(request.suppressed.at_start, std::back_inserter(batch.suppressed));
  while (world.max(std::ssize(batch.labels)) > 0) {
    const Results results = engine.run(programs::kDecode, batch).get();
    const std::span<const int32_t> likeliest = results.get<int32_t>(results::kClasses);
    if (std::ranges::count(likeliest, kNoPrediction) > 0)
      fail("the model's output is not finite; in fp16, try dtype: bf16 or fp32");
    size_t next = 0;
    for (Sequence& sequence : sequences) {
      if (!sequence.unread.empty()) sequence.take(likeliest[next++], request.end_ids);
    }
    batch = batch_of(sequences);
    batch.source.offsets = request.source.offsets;
    batch.suppressed = request.suppressed.always;
    if (request.on_progress) request.on_progress();
  }

  std::vector<Answer> answers;
  answers.reserve(sequences.size());
  for (Sequence& sequence : sequences) answers.push_back(std::move(sequence.answer));
  return answers;
}

}  // namespace shardtune
