#pragma once
// Decides what each run of a decoding program holds, and takes its tokens. It knows no device.
//
// Samples start in order, as soon as there is room. While any has some of its prompt to read, a
// batch holds prompts alone; otherwise it is a step, with one token for each row. A prompt's first
// sample fills the prompt's whole pages, and the others only read what is left after those.

#include <cstdint>
#include <span>
#include <vector>

#include "graph/decode_spec.h"
#include "infer/pages.h"
#include "infer/sampler.h"

namespace shardtune {

class Scheduler {
 public:
  // Both must outlive it.
  Scheduler(const DecodeSpec& spec, const SampleRequest& request);

  bool is_done() const { return rows_.empty() && next_prompt_ == request_.prompts.size(); }
  // Empty once it is done. The batch refers to the scheduler, and holds until accept().
  MicroBatch next_batch();
  // One of each for every label of that batch.
  void accept(std::span<const int32_t> tokens, std::span<const float> log_probs);
  Completions& completions() { return completions_; }

 private:
  struct Row {
    const Prompt* prompt = nullptr;
    Completion* completion = nullptr;
    uint64_t key = 0;
    std::vector<int32_t> tokens;  // the prompt's, and those drawn
    int32_t cached = 0;           // how many of them are in the cache
    int32_t slot = 0;
    std::vector<int32_t> pages;
    std::vector<int32_t> source_pages;
    int32_t source_length = 0;
    EncoderInput unread_source;
    bool is_finished = false;

    int64_t unread() const { return std::ssize(tokens) - cached; }
    bool reads_prompt() const { return completion->ids.empty(); }
  };

  // What the next sample takes over from the first of its prompt.
  struct Inheritance {
    std::vector<int32_t> pages;
    std::vector<int32_t> source_pages;
    int32_t source_length = 0;
  };

  bool admit_next();
  void begin_prompt(Row& row);
  void add_prompts(MicroBatch& batch);
  void add(MicroBatch& batch, Row& row, int64_t count);
  void extend(Row& row, int32_t token, float log_prob);

  const DecodeSpec& spec_;
  const SampleRequest& request_;
  PagePool pages_;
  PagePool source_pages_;
  std::vector<int32_t> free_slots_;
  size_t next_prompt_ = 0;
  size_t next_sample_ = 0;
  Inheritance inheritance_;
  std::vector<Row> rows_;      // in the order in which they started
  std::vector<Row*> drawing_;  // by label of the latest batch
  bool has_run_ = false;
  Completions completions_;
};

}  // namespace shardtune
