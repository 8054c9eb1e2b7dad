// From a YAML file or a command line to settings.

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "data/readers/text_input.h"
#include "options/parse.h"

namespace shardtune {
namespace {

constexpr size_t kLargestFileBytes = 1 << 20;
constexpr int kMostKeys = 2000;

std::string with_underscores(std::string key) {
  std::ranges::replace(key, '-', '_');
  return key;
}

// `room` bounds the work, since YAML's aliases can repeat a part without end.
void take_room(int& room, const std::string& name) {
  if (--room < 0) refuse("{}: it has too many keys to be a file of options", name);
}

// A scalar in quotes is text, and any other has the type that Python's YAML would give it.
Json json_of(const YAML::Node& node, const std::string& name, int& room) {
  take_room(room, name);
  if (node.IsScalar()) {
    const std::string& text = node.Scalar();
    if (node.Tag() == "!") return text;
    if (const std::optional<double> number = parse_number(text)) {
      return text.find('.') == std::string::npos ? Json::whole_if_exact(*number) : Json(*number);
    }
    return parse_boolean(text) ? Json(parse_boolean(text)) : Json(text);
  }
  Json json = node.IsMap() ? Json::object() : node.IsSequence() ? Json::array() : Json();
  for (const auto& part : node) {
    if (node.IsMap()) {
      json.set(part.first.Scalar(), json_of(part.second, name, room));
    } else {
      json.push_back(json_of(part, name, room));
    }
  }
  return json;
}

Setting setting_of(const std::string& key, const YAML::Node& value, const YAML::Mark& mark,
                   const std::string& name, int& room) {
  take_room(room, name);
  Setting setting{.key = with_underscores(key),
                  .is_list = value.IsSequence(),
                  .origin = fmt::format("{}:{}", name, mark.line + 1)};
  if (value.IsMap() && setting.key == "chat_template_kwargs") {
    setting.values = {json_of(value, name, room).dump()};
    return setting;
  }
  if (value.IsScalar()) setting.values.push_back(value.Scalar());
  for (const auto& part : value) {
    if (value.IsMap()) {
      setting.members.push_back(
          setting_of(part.first.Scalar(), part.second, part.first.Mark(), name, room));
    } else if (part.IsScalar()) {
      setting.values.push_back(part.Scalar());
    } else {
      setting.members.push_back(setting_of(key, part, part.Mark(), name, room));
    }
  }
  return setting;
}

// Whether the flag means "true" with no value after it.
bool is_switch(std::string_view key) {
  for (const Synonym& synonym : key_synonyms()) {
    if (synonym.spelling == key && synonym.key == "train_on") return true;
    if (synonym.spelling == key) key = synonym.key;
  }
  const OptionSpec* spec = find_option(key);
  if (spec == nullptr || key == "gradient_checkpointing") return true;
  if (spec->field == nullptr) return std::ranges::count(spec->choices, "true") > 0;
  Options any;
  const OptionField field = spec->field(any);
  return std::holds_alternative<bool*>(field) ||
         std::holds_alternative<std::optional<bool>*>(field);
}

// A switch of ours takes the next word only if that could be meant for it, since the word may be
// the YAML file or a folder.
bool is_value_for(const std::string& key, const std::string& word) {
  if (word.starts_with("--")) return false;
  if (!is_switch(key) || parse_boolean(word) || word == "auto") return true;
  std::error_code ignored;
  return !names_yaml_file(word) && !std::filesystem::is_directory(word, ignored);
}

}  // namespace

bool names_yaml_file(std::string_view word) {
  const std::string name = lower_case(word);
  return name.ends_with(".yaml") || name.ends_with(".yml");
}

std::vector<Setting> read_yaml_settings(const std::string& text, const std::string& name) {
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(text);
  } catch (const YAML::Exception& error) {
    refuse("{}:{}: this is not valid YAML: {}", name, error.mark.line + 1, error.msg);
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.size() > 1)
    refuse("{}: expected one YAML document, but `---` begins another", name);
  if (documents.empty()) return {};
  if (!documents[0].IsMap()) refuse("{}: expected lines of the form `key: value`", name);
  int room = kMostKeys;
  return setting_of("", documents[0], {}, name, room).members;
}

CommandLine split_command_line(std::span<const std::string> arguments, Problems& problems) {
  CommandLine line;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (!argument.starts_with("--")) {
      if (argument.starts_with('-')) {
        problems.add(argument + ": flags start with two dashes");
        if (i + 1 < arguments.size() && !arguments[i + 1].starts_with('-')) ++i;  // its value
      } else {
        line.words.push_back(argument);
      }
      continue;
    }
    const size_t equals = argument.find('=');
    const std::string key = with_underscores(argument.substr(0, equals).substr(2));
    std::string value = "true";
    if (equals != std::string::npos) {
      value = argument.substr(equals + 1);
    } else if (i + 1 < arguments.size() && is_value_for(key, arguments[i + 1])) {
      value = arguments[++i];
    } else if (!is_switch(key)) {
      problems.add(argument + " needs a value");
      continue;
    }
    // The last of a repeated flag wins, so that a script's own flags can be overridden.
    std::erase_if(line.flags, [&](const Setting& earlier) { return earlier.key == key; });
    line.flags.push_back(
        {.key = key, .values = {value}, .origin = "command line", .overrides = true});
  }
  return line;
}

std::vector<Setting> read_yaml_file(const std::string& path) {
  data::TextInput input(path, data::file_bytes(path),
                        [](const std::string& warning) { log::warn("{}", warning); });
  std::string text(input.peek(kLargestFileBytes + 1));
  if (text.size() > kLargestFileBytes) refuse("{} is too large to be a file of options", path);
  // Text copied from a web page has no-break spaces, which YAML does not take for spaces.
  constexpr std::string_view kPastedColon = ":\xc2\xa0";
  for (size_t at = text.find(kPastedColon); at != std::string::npos;
       at = text.find(kPastedColon, at)) {
    text.replace(at, kPastedColon.size(), ": ");
  }
  return read_yaml_settings(text, path);
}

std::vector<Setting> read_settings(std::span<const std::string> arguments, Problems& problems) {
  const CommandLine line = split_command_line(arguments, problems);
  std::vector<Setting> settings;
  for (const std::string& word : line.words) {
    if (&word == line.words.data() && (word == arguments.front() || names_yaml_file(word))) {
      settings = read_yaml_file(word);
    } else {
      problems.add(fmt::format(
          "unexpected argument '{}': give one YAML file, then --key value, with a list as a,b,c "
          "and a glob in quotes",
          word));
    }
  }
  settings.insert(settings.end(), line.flags.begin(), line.flags.end());
  return settings;
}

Options options_from_yaml(const std::string& text, const std::string& name) {
  Problems problems;
  Options options = make_options(read_yaml_settings(text, name), problems);
  problems.refuse_if_any();
  return options;
}

}  // namespace shardtune
