#pragma once
// What an encoder works with beside the row: the settings, the tokenizer and the chat template.

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/encoding/encoder.h"
#include "data/request.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace shardtune::data {

// Safe to use from many threads at once, after set_classes.
class Context {
 public:
  // `request` must outlive it.
  Context(const Request& request, Purpose purpose);

  const Request& request() const { return request_; }
  const Settings& settings() const { return request_.settings; }
  // With the columns that the settings name in place of the usual ones.
  const RowLayout& layout() const { return layout_; }
  bool predicting() const { return purpose_ == Purpose::Prediction; }
  const std::optional<Classes>& classes() const { return classes_; }
  void set_classes(std::optional<Classes> classes) { classes_ = std::move(classes); }
  const std::optional<ChatTemplate>& chat_template() const { return chat_template_; }

  bool has_tokenizer() const { return has_tokenizer_; }
  // Both open at their first use, since tokenized rows need neither.
  const Tokenizer& tokenizer() const;
  const ChatFormat& chat() const;
  int32_t end_id() const;

  // Whether `length` tokens must be cut to `limit`, which is the option `key`. Applies long_rows.
  bool must_cut(size_t length, int64_t limit, std::string_view key, Encoded& result) const;

  // A text with the tokenizer's start and end tokens, each once, within max_length.
  std::vector<int32_t> encode_input(std::string_view text, Encoded& result) const;
  // Bare ids. Notes characters that the tokenizer does not know, and refuses a text that is mostly
  // those.
  std::vector<int32_t> encode_known(std::string_view text, Encoded& result) const;
  // Without the space that follows an end token at its end, so that it is seen to have one.
  std::string_view up_to_end(std::string_view text) const;
  // Whether the vocabulary is of amino acids, in upper case alone.
  bool reads_proteins() const;
  // Puts the tokenizer's start tokens before `ids`, unless they are there. Returns how many.
  size_t add_start(std::vector<int32_t>& ids) const;

 private:
  const Request& request_;
  RowLayout layout_;
  Purpose purpose_;
  bool has_tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::optional<Classes> classes_;

  mutable std::mutex opening_;
  mutable std::optional<Tokenizer> tokenizer_;
  mutable std::optional<ChatFormat> chat_;
  mutable std::atomic<bool> tokenizer_is_open_ = false;
  mutable std::atomic<bool> chat_is_open_ = false;
};

// Refuses a broken row; the caller adds its place. A passage gives its bare ids.
Encoded encode_row(const Context& context, const Row& written);

}  // namespace shardtune::data
