#pragma once
// Templates disagree on how a message is spelled, and skip or garble what is spelled otherwise.

#include <array>
#include <string_view>
#include <vector>

#include "text/chat/renderer.h"

namespace shardtune::text {

inline constexpr std::array<std::string_view, 3> kReasoningKeys = {"reasoning_content", "thinking",
                                                                   "reasoning"};
inline constexpr std::string_view kSampleResult = "SampleResult";

// A question, a call, its result and an answer.
Chat sample_tool_use();

// The spelling that one template reads.
class Dialect {
 public:
  explicit Dialect(const Renderer& renderer);

  Chat translate(Chat chat) const;

 private:
  void learn_calls(const Renderer& renderer);
  Value translate_message(Value message) const;
  Value translate_calls(Value message) const;

  bool knows_developer_;
  std::vector<std::string_view> reasoning_keys_;
  bool arguments_are_text_ = false;
  bool silence_is_null_ = false;  // the content of a message that holds only calls
  bool results_are_text_ = false;
};

}  // namespace shardtune::text
