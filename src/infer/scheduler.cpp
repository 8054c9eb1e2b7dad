#include "infer/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/kernel_args.h"
#include "core/error.h"
#include "core/random.h"

namespace shardtune {
namespace {

int64_t full_length(const Prompt& prompt) { return std::ssize(prompt.ids) + prompt.max_new_tokens; }

void add_segment(TokenStream& stream, std::span<const int32_t> ids, int32_t first_position) {
  stream.ids.insert(stream.ids.end(), ids.begin(), ids.end());
  for (int32_t i = 0; i < std::ssize(ids); ++i) stream.positions.push_back(first_position + i);
  stream.offsets.push_back(static_cast<int32_t>(stream.ids.size()));
}

}  // namespace

Scheduler::Scheduler(const DecodeSpec& spec, const SampleRequest& request)
    : spec_(spec),
      request_(request),
      pages_(spec.pages()),
      source_pages_(spec.sequences * pages_for(spec.source_length)),
      free_slots_(spec.sequences) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  for (const Prompt& prompt : request.prompts) {
    ST_ASSERT(!prompt.ids.empty() && !prompt.keys.empty() && prompt.max_new_tokens > 0);
    ST_ASSERT(std::ssize(prompt.ids) <= spec.prompt_length && full_length(prompt) <= spec.length);
    completions_.emplace_back(prompt.keys.size());
  }
}

// A row takes the pages for its longest completion at once.
bool Scheduler::admit_next() {
  if (next_prompt_ == request_.prompts.size() || free_slots_.empty()) return false;
  const Prompt& prompt = request_.prompts[next_prompt_];
  const int64_t pages = pages_for(full_length(prompt) - 1);  // The last token is never read.
  if (pages - std::ssize(inheritance_.pages) > pages_.free_pages()) {
    ST_ASSERT(!rows_.empty());
    return false;
  }
  Row& row =
      rows_.emplace_back(Row{.prompt = &prompt,
                             .completion = &completions_[next_prompt_][next_sample_],
                             .key = prompt.keys[next_sample_],
                             .tokens = prompt.ids,
                             .cached = static_cast<int32_t>(inheritance_.pages.size()) * kPageRows,
                             .slot = free_slots_.back(),
                             .pages = pages_.take(pages, inheritance_.pages)});
  free_slots_.pop_back();
  if (next_sample_ == 0) begin_prompt(row);
  row.source_length = inheritance_.source_length;
  row.source_pages = source_pages_.take(pages_for(row.source_length), inheritance_.source_pages);

  if (++next_sample_ == prompt.keys.size()) {
    pages_.release(inheritance_.pages);
    source_pages_.release(inheritance_.source_pages);
    ++next_prompt_;
    next_sample_ = 0;
  }
  return true;
}

void Scheduler::begin_prompt(Row& row) {
  // Each sample reads at least the prompt's last token, for its own first logits.
  const int64_t shared = spec_.shares_prompts ? (std::ssize(row.tokens) - 1) / kPageRows : 0;
  inheritance_.pages = pages_.take(shared, std::span(row.pages).first(shared));
  if (!request_.source) return;
  row.unread_source = request_.source(next_prompt_);
  inheritance_.source_length = static_cast<int32_t>(row.unread_source.ids.size());
  ST_ASSERT(inheritance_.source_length <= spec_.source_length);
  inheritance_.source_pages = source_pages_.take(pages_for(inheritance_.source_length));
}

MicroBatch Scheduler::next_batch() {
  while (admit_next()) {
  }
  MicroBatch batch;
  batch.decoding.continues = std::exchange(has_run_, true);
  batch.decoding.reads_prompts = std::ranges::any_of(rows_, &Row::reads_prompt);
  if (batch.decoding.reads_prompts) {
    add_prompts(batch);
  } else {
    for (Row& row : rows_) add(batch, row, 1);
  }
  return batch;
}

// No row passes an earlier one, so the pages that it shares are filled by this batch at the latest.
// That is soon enough, since each layer writes all new keys before it reads any.
void Scheduler::add_prompts(MicroBatch& batch) {
  const Bucket limits = spec_.limits();
  for (Row& row : rows_) {
    if (!row.reads_prompt()) continue;
    const int64_t count = std::min(row.unread(), limits.tokens - std::ssize(batch.tokens.ids));
    const int64_t source = std::ssize(batch.source.ids) + std::ssize(row.unread_source.ids);
    if (count == 0 || source > limits.source_tokens) return;
    add(batch, row, count);
  }
}

void Scheduler::add(MicroBatch& batch, Row& row, int64_t count) {
  add_segment(batch.tokens, std::span(row.tokens).subspan(row.cached, count), row.cached);
  batch.tokens.full_lengths.push_back(static_cast<int32_t>(full_length(*row.prompt)));
  const EncoderInput source = std::exchange(row.unread_source, {});
  add_segment(batch.source, source.ids, 0);
  batch.features.insert(batch.features.end(), source.features.begin(), source.features.end());

  row.cached += static_cast<int32_t>(count);
  batch.decoding.segments.push_back({.slot = row.slot,
                                     .keys = {row.pages, row.cached},
                                     .source_keys = {row.source_pages, row.source_length}});
  if (row.unread() > 0) return;
  batch.label_rows.push_back(batch.tokens.offsets.back() - 1);
  batch.decoding.draws.push_back({random_bits(row.key, row.completion->ids.size()), row.tokens});
  drawing_.push_back(&row);
}

void Scheduler::accept(std::span<const int32_t> tokens, std::span<const float> log_probs) {
  ST_ASSERT(tokens.size() == drawing_.size());
  for (size_t i = 0; i < tokens.size(); ++i) extend(*drawing_[i], tokens[i], log_probs[i]);
  drawing_.clear();
  std::erase_if(rows_, [](const Row& row) { return row.is_finished; });
}

void Scheduler::extend(Row& row, int32_t token, float log_prob) {
  Completion& completion = *row.completion;
  row.tokens.push_back(token);
  completion.ids.push_back(token);
  completion.log_probs.push_back(log_prob);
  if (std::ranges::count(request_.end_ids, token) > 0) {
    completion.ending = Ending::EndToken;
  } else if (request_.stop.ends(completion.ids)) {
    completion.ending = Ending::StopString;
  }
  if (request_.on_token) request_.on_token(completion);

  row.is_finished = completion.ended() || std::ssize(completion.ids) == row.prompt->max_new_tokens;
  if (!row.is_finished) return;
  pages_.release(row.pages);
  source_pages_.release(row.source_pages);
  free_slots_.push_back(row.slot);
}

}  // namespace shardtune
