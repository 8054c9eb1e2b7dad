// The other trainers name chat templates from catalogues of their own, which copy the models'.

#include <fmt/core.h>

#include <algorithm>

#include "core/files.h"
#include "core/log.h"
#include "core/text.h"
#include "options/foreign/translation.h"
#include "text/chat.h"

namespace shardtune {
namespace {

// "qwen3_nothink" is for a model with "qwen" in its name.
bool is_named_for(const std::string& name, const std::optional<Setting>& model) {
  const std::string family = name.substr(0, name.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
  return model && family.size() > 2 && lower_case(model->text()).find(family) != std::string::npos;
}

void translate_name(Translation& file, const Setting& chosen) {
  const std::string name = chosen.text();
  const std::vector<std::string> builtins = builtin_chat_template_names();
  std::error_code ignored;
  if (name == "tokenizer_default") return;
  if (std::ranges::count(builtins, name) > 0 || name.find_first_of("{/.") != std::string::npos ||
      std::filesystem::exists(name, ignored)) {
    file.set(chosen, "chat_template", name);
  } else if (is_named_for(name, file.find("model_name_or_path base_model"))) {
    log::warn("{} is read as the model's own template; `shardtune preview` shows what it gives",
              chosen.describe());
  } else {
    file.reject(chosen,
                fmt::format("remove it to use the model's own template, or set chat_template to a "
                            "Jinja file or one of {}",
                            join(builtins)),
                "chat_template");
  }
}

}  // namespace

void translate_template(Translation& file) {
  const std::optional<Setting> own = file.find("chat_template");
  const bool is_replaced = own && own->overrides;
  const std::optional<Setting> jinja = file.take("chat_template_jinja");
  const std::optional<Setting> factorys = file.take("template");
  if (is_replaced) return;
  if (jinja) {
    file.take("chat_template");
    file.set(*jinja, "chat_template", jinja->text());
  } else if (factorys) {
    translate_name(file, *factorys);
  } else if (own && file.find("base_model")) {
    file.take("chat_template");
    translate_name(file, *own);
  }
}

}  // namespace shardtune
