// Finding a chat template, and those that are built in.

#include <array>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "text/chat.h"
#include "text/chat/renderer.h"
#include "text/jinja/printing.h"
#include "text/json.h"

namespace shardtune {
namespace {

// Adapters are trained on these exact texts: add a new name rather than change one.

// Describes the tools in the system message, and gives `content(message)`, calls included.
// Servers must run these too, and llama.cpp's `map` takes no filter.
constexpr std::string_view kWithTools = R"(
{%- macro content(message) %}
  {{- message.content or '' }}
  {%- for call in message.tool_calls or [] %}
    {%- set call = call.function or call %}
    {{- '\n' if message.content or not loop.first }}
    {{- '<tool_call>\n' + {'name': call.name, 'arguments': call.arguments} | tojson }}
    {{- '\n</tool_call>' }}
  {%- endfor %}
{%- endmacro %}
{%- if tools %}
  {%- set offer %}
    {{- 'You can call these tools:' }}
    {%- for tool in tools %}{{ '\n' + tool | tojson }}{% endfor %}
  {%- endset %}
  {%- set has_system = messages[0].role == 'system' %}
  {%- set system = messages[0].content + '\n\n' + offer if has_system else offer %}
  {%- set messages = [{'role': 'system', 'content': system}] + messages[1 if has_system else 0:] %}
{%- endif %}
)";

constexpr std::string_view kWithoutTools = R"(
{%- if tools or messages | selectattr('tool_calls') | list
      or messages | rejectattr('role', 'in', ['system', 'user', 'assistant']) | list %}
  {{- raise_exception('it takes system, user and assistant turns only; chatml takes tools') }}
{%- endif %}
)";

struct Builtin {
  std::string_view name;
  std::string_view preamble;
  std::string_view body;
};

constexpr std::array kBuiltins = {
    Builtin{"alpaca", kWithoutTools, R"({{- bos_token }}
{%- for message in messages %}
  {%- if message.role == 'assistant' %}
    {{- '### Response:\n' + message.content + eos_token + ('' if loop.last else '\n\n') }}
  {%- else %}
    {{- ('### Instruction:\n' if message.role == 'user' else '') + message.content + '\n\n' }}
  {%- endif %}
{%- endfor %}
{{- '### Response:\n' if add_generation_prompt }}
)"},
    Builtin{"chatml", kWithTools, R"({%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + content(message) + '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }}
)"},
    Builtin{"llama3", kWithTools, R"({{- bos_token }}
{%- for message in messages %}
  {{- '<|start_header_id|>' + ('ipython' if message.role == 'tool' else message.role) }}
  {{- '<|end_header_id|>\n\n' + content(message) | trim + '<|eot_id|>' }}
{%- endfor %}
{{- '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt }}
)"},
    Builtin{"mistral", kWithoutTools, R"({{- bos_token }}
{%- for message in messages %}
  {%- if message.role == 'assistant' %}
    {{- ' ' + message.content + eos_token }}
  {%- else %}
    {{- '[INST] ' if loop.first or loop.previtem.role != 'system' }}
    {{- message.content + ('\n\n' if message.role == 'system' else ' [/INST]') }}
  {%- endif %}
{%- endfor %}
)"},
    Builtin{"plain", kWithTools, R"({{- bos_token }}
{%- for message in messages %}
  {{- '\n\n' if not loop.first }}
  {{- message.role | capitalize + ': ' + content(message) }}
  {{- eos_token if message.role == 'assistant' }}
{%- endfor %}
{{- '\n\nAssistant:' if add_generation_prompt }}
)"},
};

// Editors on Windows start a file with a byte-order mark, which would be rendered.
std::string read_template(const Path& file) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  const std::string source = read_file(file);
  return source.substr(source.starts_with(kMark) ? kMark.size() : 0);
}

// Jinja reads what Python prints, and Python quotes a string only inside a list.
std::string literal_of(const text::Value& value) {
  const std::string list = text::jinja::to_text(text::Value(text::Items{value}));
  return list.substr(1, list.size() - 2);
}

// One template that acts as transformers does with a model's pair.
std::string switch_on_tools(std::string with_tools, std::string without) {
  for (std::string* source : {&with_tools, &without}) {
    if (source->ends_with('\n')) source->pop_back();
  }
  return "{% if tools is not none %}\n" + with_tools + "{%+ else %}\n" + without + "{%+ endif %}";
}

// From a JSON file's chat_template: a string, or a list of named templates.
std::optional<ChatTemplate> template_in_json(const Path& file) {
  const text::Value entry = text::read_json_object(file)["chat_template"];
  if (!entry.is_true()) return std::nullopt;
  if (entry.is_string()) return ChatTemplate{entry.string(), file.string()};
  const auto named = [&](std::string_view name) {
    if (!entry.is_list()) return entry[name];
    for (const text::Value& item : entry.items()) {
      if (item["name"] == name) return item["template"];
    }
    return text::Value();
  };
  if (!named("default").is_string()) {
    refuse("{} has no chat template named default; choose one with chat_template", file.string());
  }
  const std::string source = named("default").string();
  if (!named("tool_use").is_string()) return ChatTemplate{source, file.string()};
  return ChatTemplate{switch_on_tools(named("tool_use").string(), source), file.string()};
}

std::optional<ChatTemplate> models_template(const Path& folder) {
  const Path file = folder / "chat_template.jinja";
  if (!std::filesystem::exists(file)) {
    const auto found = template_in_json(folder / "tokenizer_config.json");
    return found ? found : template_in_json(folder / "chat_template.json");
  }
  const Path with_tools = folder / "additional_chat_templates/tool_use.jinja";
  if (!std::filesystem::exists(with_tools)) return ChatTemplate{read_template(file), file.string()};
  return ChatTemplate{switch_on_tools(read_template(with_tools), read_template(file)),
                      file.string()};
}

}  // namespace

std::vector<std::string> builtin_chat_template_names() {
  std::vector<std::string> names;
  names.reserve(kBuiltins.size());
  for (const Builtin& builtin : kBuiltins) names.emplace_back(builtin.name);
  return names;
}

std::optional<ChatTemplate> find_chat_template(const Path& model_folder, std::string_view choice) {
  if (choice.empty()) return models_template(model_folder);
  for (const Builtin& builtin : kBuiltins) {
    if (builtin.name != choice) continue;
    return ChatTemplate{std::string(builtin.preamble.substr(1)).append(builtin.body),
                        std::string(choice)};
  }
  const Path file(choice);
  if (std::error_code error; !std::filesystem::is_regular_file(file, error)) {
    if (text::contains(choice, "{{") || text::contains(choice, "{%")) {
      return ChatTemplate{std::string(choice), "given as text"};
    }
    refuse("chat_template: '{}' is neither a file, a Jinja template nor one of {}", choice,
           join(builtin_chat_template_names()));
  }
  if (file.extension() != ".json") return ChatTemplate{read_template(file), file.string()};
  std::optional<ChatTemplate> found = template_in_json(file);
  if (!found) refuse("chat_template: {} has no chat_template key", choice);
  return found;
}

ChatTemplate with_default_variables(ChatTemplate chat_template, std::string_view variables) {
  std::string defaults;
  for (const auto& [key, value] : text::read_variables(variables)) {
    if (!text::mentions(chat_template.source, key.string())) {
      log::warn("chat_template_kwargs: the chat template ({}) does not read {}",
                chat_template.origin, key.string());
      continue;
    }
    defaults += fmt::format("{{% set {0} = {0} if {0} is defined else {1} %}}\n", key.string(),
                            literal_of(value));
  }
  chat_template.source.insert(0, defaults);
  return chat_template;
}

}  // namespace shardtune
