#pragma once
// From a row to an example. There is one encoder for each task, and this is what they share.

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "data/encoders/classes.h"
#include "data/load.h"
#include "data/readers/row.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace shardtune::data {

// A refusal that skipping the row would not mend. skip_bad_rows lets it through.
class SettingsError : public InputError {
 public:
  using InputError::InputError;
};

// What happened to a row. Each kind is counted and reported once.
enum class Note : uint8_t {
  Skipped,
  Dropped,
  EmptyText,
  Cut,
  NoLabel,
  EmptyAnswer,
  UnknownToken,
  UnusedLabel
};

struct Encoded {
  Example example;
  std::vector<Note> notes;  // the first three kinds leave the example out
  std::string fault;        // why it was skipped
  PromptFormat format = PromptFormat::Auto;
  std::optional<int32_t> end_id;
  uint64_t audio_hash = 0;
};

// Everything but the row. Safe to use from many threads at once.
class Context {
 public:
  Context(const Settings& settings, Purpose purpose, std::optional<ChatTemplate> chat_template,
          Classes classes);

  const Settings& settings() const { return settings_; }
  bool predicting() const { return purpose_ == Purpose::Prediction; }
  const Classes& classes() const { return classes_; }
  const std::optional<ChatTemplate>& chat_template() const { return chat_template_; }

  // Both open at their first use, since tokenized rows need neither.
  const Tokenizer& tokenizer() const;
  const ChatFormat& chat() const;
  int32_t end_id() const;

  // Whether `length` tokens must be cut to `limit`, which is the option `key`. Applies long_rows.
  bool must_cut(size_t length, int64_t limit, std::string_view key, Encoded& result) const;

  // A text with the tokenizer's start and end tokens, each once, within max_length.
  std::vector<int32_t> encode_input(std::string_view text, Encoded& result) const;
  // Puts the tokenizer's start tokens before `ids`, unless they are there. Returns how many.
  size_t add_start(std::vector<int32_t>& ids) const;

 private:
  const Settings& settings_;
  Purpose purpose_;
  std::optional<ChatTemplate> chat_template_;
  Classes classes_;

  mutable std::mutex opening_;
  mutable std::optional<Tokenizer> tokenizer_;
  mutable std::optional<ChatFormat> chat_;
  mutable std::atomic<bool> has_tokenizer_ = false;
  mutable std::atomic<bool> has_chat_ = false;
};

// Refuses a broken row; the caller adds its place. A passage gives its bare ids.
Encoded encode_row(const Context& context, const Row& row);

void encode_causal(const Context& context, const Row& row, Encoded& result);
void encode_seq2seq(const Context& context, const Row& row, Encoded& result);
void encode_speech(const Context& context, const Row& row, Encoded& result);
void encode_sequence_label(const Context& context, const Row& row, Encoded& result);
void encode_token_labels(const Context& context, const Row& row, Encoded& result);

// A speech row's clip, found from the folder of the file that lists it.
Path clip_path(const Row& row, const Settings& settings);

}  // namespace shardtune::data
