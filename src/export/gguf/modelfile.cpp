// The Jinja is not translated. It renders conversations of marked texts, and what stands between
// the marks becomes the Go template, which is then checked on a longer conversation.

#include "export/gguf/modelfile.h"

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "export/serving.h"

namespace shardtune::gguf {
namespace {

constexpr std::string_view kMark = "SOME-TEXT";

using Glue = std::vector<std::string>;

// The text around and between the messages; nothing if the template rejects them.
Glue glue_for(const ChatFormat& format, std::string_view roles) {
  Json messages = Json::array();
  for (const std::string& role : split_words(roles))
    messages.push_back({{"role", role}, {"content", kMark}});
  std::string text;
  try {
    text = format.render_prompt({messages.dump()});
  } catch (const InputError&) {
    return {};
  }
  Glue glue;
  size_t start = 0;
  for (size_t at = 0; (at = text.find(kMark, start)) != std::string::npos;
       start = at + kMark.size())
    glue.push_back(text.substr(start, at - start));
  glue.push_back(text.substr(start));
  return glue;
}

// As a constant of Go's, so that nothing in it is markup.
std::string quoted(const std::string& text) {
  return fmt::format("{{{{ {} }}}}", Json(text).dump());
}

std::optional<std::string> go_template(const ChatFormat& format, std::string_view start_token) {
  const Glue two = glue_for(format, "user assistant user");
  if (two.size() != 4) return std::nullopt;
  const std::string& to_answer = two[1];
  const std::string& to_question = two[2];
  if (glue_for(format, "user") != Glue{two[0], two[3]} ||
      glue_for(format, "user assistant user assistant user") !=
          Glue{two[0], to_answer, to_question, to_answer, to_question, two[3]})
    return std::nullopt;

  // llama.cpp adds the start token itself.
  const auto opening = [&](const std::string& text) {
    return quoted(text.substr(text.starts_with(start_token) ? start_token.size() : 0));
  };
  std::string head = opening(two[0]);
  const Glue system = glue_for(format, "system user assistant user");
  if (system.size() == 5 &&
      Glue(system.begin() + 2, system.end()) == Glue(two.begin() + 1, two.end())) {
    head = fmt::format("{{{{ if .System }}}}{}{{{{ .System }}}}{}{{{{ else }}}}{}{{{{ end }}}}",
                       opening(system[0]), quoted(system[1]), head);
  } else {
    log::warn("the Modelfile's template leaves out system messages");
  }
  return fmt::format(
      R"({}{{{{ range .Messages }}}}{{{{ if eq .Role "user" }}}}{{{{ .Content }}}})"
      R"({{{{ else if eq .Role "assistant" }}}}{}{{{{ .Content }}}}{}{{{{ end }}}}{{{{ end }}}}{})",
      head, quoted(to_answer), quoted(to_question), quoted(two[3]));
}

}  // namespace

std::string modelfile_for(const Setup& setup, const std::optional<ChatTemplate>& chat) {
  const Tokenizer tokenizer = Tokenizer::open(setup.tokenizer_folder);
  std::string text = fmt::format("FROM ./{}\n", Path(setup.options.command.to).filename().string());
  if (setup.options.data.prompt_format == data::PromptFormat::Alpaca)
    log::warn("the model was tuned on Alpaca prompts, which the Modelfile does not make; add them");
  if (chat) {
    const ChatFormat format(*chat, tokenizer, setup.options.data.template_date);
    const std::string_view start =
        tokenizer.prefix().empty() ? "" : tokenizer.token(tokenizer.prefix()[0]);
    if (const std::optional<std::string> source = go_template(format, start)) {
      text += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", *source);
    } else {
      log::warn(
          "the Modelfile has no TEMPLATE, since this chat template's turns differ by their place; "
          "add one");
    }
  }
  for (const int32_t id : end_ids(setup, chat)) {
    if (!tokenizer.token(id).empty())
      text += fmt::format("PARAMETER stop \"{}\"\n", tokenizer.token(id));
  }
  return text;
}

}  // namespace shardtune::gguf
