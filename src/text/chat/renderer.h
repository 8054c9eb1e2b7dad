#pragma once
// A parsed chat template, with all that it is given beside a conversation.

#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#include "core/text.h"
#include "text/chat/messages.h"
#include "text/jinja/evaluator.h"

namespace shardtune::text {

// What a template does is learned from how it renders samples, which hold these texts.
inline constexpr std::string_view kSampleQuestion = "SampleQuestion";
inline constexpr std::string_view kSampleAnswer = "SampleAnswer";

// User and assistant take turns.
Chat sample_chat(int turns);

class Renderer {
 public:
  // Refuses a syntax error, and a date that is not YYYY-MM-DD.
  Renderer(ChatTemplate chat_template, const Tokenizer& tokenizer, std::string_view date);

  // The same, with variables that every chat is given.
  Renderer with(const Entries& variables) const;

  // Refusals name the template.
  jinja::Rendering render(const Chat& chat, bool as_prompt = false) const;

  const std::string& origin() const { return template_.origin; }
  const std::string& source() const { return template_.source; }

 private:
  ChatTemplate template_;
  std::tm today_;
  std::shared_ptr<const jinja::Node> program_;
  Entries variables_;
};

// Whether a template's source has `name` as a whole word, without which it cannot read it.
bool mentions(std::string_view source, std::string_view name);

using shardtune::contains;  // which the one for values would hide

}  // namespace shardtune::text
