#include "text/chat/renderer.h"

#include <cctype>
#include <utility>

#include "core/error.h"

namespace shardtune::text {
namespace {

std::tm parse_date(std::string_view date) {
  const std::string digits(date);
  std::tm day{};
  const char* end = strptime(digits.c_str(), "%Y-%m-%d", &day);
  if (end == nullptr || *end != '\0') refuse("the date '{}' is not of the form YYYY-MM-DD", date);
  return day;
}

}  // namespace

Chat sample_chat(int turns) {
  Chat chat;
  for (int i = 0; i < turns; ++i) {
    chat.messages.emplace_back(
        Entries{{Value("role"), Value(i % 2 == 0 ? "user" : "assistant")},
                {Value("content"), Value(i % 2 == 0 ? kSampleQuestion : kSampleAnswer)}});
  }
  return chat;
}

Renderer::Renderer(ChatTemplate chat_template, const Tokenizer& tokenizer, std::string_view date)
    : template_(std::move(chat_template)), today_(parse_date(date)) {
  for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    if (const std::optional<int32_t> id = tokenizer.special_id(role)) {
      variables_.emplace_back(Value(role + "_token"), Value(tokenizer.token(*id)));
    }
  }
  try {
    program_ = std::make_shared<jinja::Node>(jinja::parse(source()));
  } catch (const InputError& error) {
    refuse("chat template {}: {}", origin(), error.what());
  }
}

Renderer Renderer::with(const Entries& variables) const {
  Renderer other = *this;
  other.variables_.insert(other.variables_.end(), variables.begin(), variables.end());
  return other;
}

jinja::Rendering Renderer::render(const Chat& chat, bool as_prompt) const {
  Entries variables = {{Value("messages"), Value(chat.messages)},
                       {Value("tools"), chat.tools},
                       {Value("documents"), Value::none()},
                       {Value("add_generation_prompt"), Value(as_prompt)}};
  variables.insert(variables.end(), variables_.begin(), variables_.end());
  variables.insert(variables.end(), chat.variables.begin(), chat.variables.end());
  jinja::Limits limits;
  limits.work += 64 * chat.bytes;
  limits.output_bytes += 8 * chat.bytes;
  try {
    return jinja::render(*program_, Value(std::move(variables)), today_, limits);
  } catch (const InputError& error) {
    refuse("chat template {}: {}", origin(), error.what());
  }
}

bool mentions(std::string_view source, std::string_view name) {
  const auto is_in_word = [&](size_t at) {
    return at < source.size() &&
           (source[at] == '_' || std::isalnum(static_cast<unsigned char>(source[at])) != 0);
  };
  for (size_t at = 0; (at = source.find(name, at)) != std::string_view::npos; ++at) {
    if (!is_in_word(at - 1) && !is_in_word(at + name.size())) return true;
  }
  return false;
}

}  // namespace shardtune::text
