#pragma once
// The conversations, tokenizer and templates that the chat tests share.

#include "text/chat.h"
#include "tiny.h"

namespace shardtune::test {

inline constexpr std::string_view kToday = "2026-03-04";

inline const Conversation kTwoAnswers = {R"([
    {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}])"};

// Arguments and tools are JSON strings here, as many data sets store them.
inline const Conversation kToolUse = {
    R"([{"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": "", "tool_calls": [
          {"type": "function", "function": {"name": "sky", "arguments": "{\"in\": \"Zürich\"}"}}]},
        {"role": "tool", "content": "rain", "tool_calls": null},
        {"role": "assistant", "content": "Wet"}])",
    R"("[{\"name\": \"sky\"}]")"};

// It knows every family's markers.
inline Tokenizer chat_tokenizer() {
  return tiny_tokenizer("byte_level.json", R"({"bos_token": "<s>", "eos_token": "</s>",
      "additional_special_tokens": ["<|im_start|>", "<|im_end|>", "<|start_header_id|>",
        "<|end_header_id|>", "<|eot_id|>", "<start_of_turn>", "<end_of_turn>", "<|end|>"]})");
}

inline ChatFormat format_of(std::string source, const Tokenizer& tokenizer = chat_tokenizer()) {
  return {{std::move(source), "test.jinja"}, tokenizer, kToday};
}

inline std::string builtin(std::string_view name) { return find_chat_template("", name)->source; }

inline std::string public_template(const std::string& name) {
  return read_file(shared_data_path("chat_templates") / (name + ".jinja"));
}

// Each run of trained tokens, decoded.
inline std::vector<std::string> trained_runs(const ChatFormat& format,
                                             const Conversation& conversation,
                                             const Tokenizer& tokenizer = chat_tokenizer()) {
  const ChatTokens tokens = format.encode(conversation);
  EXPECT_EQ(tokens.ids, tokenizer.encode(format.render(conversation).text, Specials::Without));
  std::vector<std::string> runs;
  std::vector<int32_t> run;
  for (size_t i = 0; i <= tokens.ids.size(); ++i) {
    if (i < tokens.ids.size() && tokens.trained[i] != 0) {
      run.push_back(tokens.ids[i]);
    } else if (!run.empty()) {
      runs.push_back(tokenizer.decode(std::exchange(run, {}), Specials::With));
    }
  }
  return runs;
}

}  // namespace shardtune::test
