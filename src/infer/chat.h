#pragma once
// A conversation with a model. It knows no terminal.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "infer/sampler.h"
#include "setup/runner.h"
#include "text/chat.h"

namespace shardtune {

// The setup's max_length is the context, for the whole conversation.
Workload with_chat(Workload workload, const Setup& setup);

class Chat {
 public:
  // Refuses a model that cannot chat, before any weight is loaded. `setup` must outlive it.
  explicit Chat(const Setup& setup);

  // Forgets all but the system message.
  void restart();

  // Collective, as `interrupted` must be. Rank 0 gives the message, and gets the answer piece by
  // piece; both then join the conversation. Refuses, and changes nothing, if the context is full.
  void reply(Runner& runner, const std::string& message,
             const std::function<void(std::string_view)>& show,
             const std::function<bool()>& interrupted);
  // Why the latest answer stopped, if it had not ended and was not interrupted.
  const std::string& shortfall() const { return shortfall_; }

 private:
  Prompt prompt_for(const std::vector<Json>& messages) const;

  const Setup& setup_;
  Tokenizer tokenizer_;
  ChatFormat format_;
  std::vector<Json> messages_;
  int64_t replies_ = 0;
  std::string shortfall_;
};

}  // namespace shardtune
