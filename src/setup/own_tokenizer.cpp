#include "setup/own_tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "core/hash.h"
#include "core/json.h"
#include "core/output_file.h"
#include "core/regex.h"
#include "core/text.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

constexpr const char* kSettingsFile = "tokenizer_config.json";
constexpr const char* kListKey = "added_tokens_decoder";
constexpr const char* kOlderListFile = "added_tokens.json";
constexpr const char* kWholeFile = "tokenizer.json";

bool is_template(const std::string& name) {
  return name.find("chat_template") != std::string::npos;
}

void set_key(Files& files, const std::string& name, const std::string& key, const Json& value) {
  const auto found = files.find(name);
  Json settings = found == files.end() ? Json() : JsonObject::parse(found->second, name).json();
  settings.set(key, value);
  files[name] = settings.dump(Json::Style::Indented);
}

// An adapter's vocabulary replaces the base's tokenizer whole, and its settings go over the base's.
Files files_with(const Path& base, const PeftAdapter& adapter) {
  Files files = adapter.has_vocabulary() ? Files() : tokenizer_files_in(base);
  if (const auto settings = adapter.files.find(kSettingsFile);
      settings != adapter.files.end() &&
      JsonObject::parse(settings->second, kSettingsFile).has("chat_template")) {
    std::erase_if(files, [](const auto& file) { return is_template(file.first); });
  }
  for (const auto& [name, contents] : adapter.files) {
    if (name != kModelCardFile) files[name] = contents;
  }
  return files;
}

// Tokenizers and their cached tokens are read from folders, and a checkpoint is none.
Path store(Files files, const Path& base) {
  files["config.json"] = read_file(base / "config.json");  // it may name the tokenizer's class
  uint64_t hash = 0;
  for (const auto& [name, contents] : files) hash = hash_text(contents, hash_text(name, hash));
  Path folder = cache_folder() / "tokenizers" / fmt::format("{:016x}", hash);
  for (const auto& [name, contents] : files) {
    if (fs::exists(folder / name)) continue;
    make_folder((folder / name).parent_path());
    write_file(folder / name, contents);
  }
  return folder;
}

Path with_role(const Path& folder, const std::string& role, const std::string& token) {
  if (token.empty()) return folder;
  const Tokenizer tokenizer = Tokenizer::open(folder);
  const std::optional<int32_t> id = tokenizer.find(token);
  if (!id) {
    refuse(
        "{}_token: the tokenizer has no token {}; name one that it has, or list it in added_tokens",
        role, token);
  }
  if (id == tokenizer.special_id(role)) return folder;
  Files files = tokenizer_files_in(folder);
  set_key(files, kSettingsFile, role + "_token", token);
  if (const char* older = "special_tokens_map.json"; files.contains(older)) {
    set_key(files, older, role + "_token", token);
  }
  return store(std::move(files), folder);
}

// Wherever this tokenizer lists its added tokens, for transformers and for other readers.
void list_tokens(Files& files, const std::vector<std::string>& tokens, int32_t id,
                 const std::string& template_source) {
  const auto read = [&](const char* name) {
    const auto found = files.find(name);
    return found == files.end()
               ? JsonObject()
               : JsonObject(Json::parse(found->second, name, Json::Keys::Sorted), name);
  };
  const JsonObject settings = read(kSettingsFile);
  const JsonObject whole = read(kWholeFile);
  Json by_id = settings.get(kListKey, Json());
  Json by_token = read(kOlderListFile).json();
  Json in_order = whole.get("added_tokens", Json());
  for (const std::string& token : tokens) {
    Json entry = {{"content", token},    {"single_word", false},
                  {"lstrip", false},     {"rstrip", false},
                  {"normalized", false}, {"special", contains(template_source, token)}};
    by_id.set(std::to_string(id), entry);
    by_token.set(token, id);
    entry.set("id", id++);
    in_order.push_back(entry);
  }

  if (settings.has(kListKey)) set_key(files, kSettingsFile, kListKey, by_id);
  if (files.contains(kOlderListFile) || (!settings.has(kListKey) && !files.contains(kWholeFile)))
    files[kOlderListFile] = by_token.dump(Json::Style::Indented);
  if (!files.contains(kWholeFile)) return;
  Json changed = whole.json();
  changed.set("added_tokens", in_order);
  files[kWholeFile] = changed.dump();
}

}  // namespace

std::vector<std::string> missing_markers(const Path& folder, const std::string& chat_template) {
  std::vector<std::string> missing;
  if (chat_template.empty() || !Tokenizer::exists_in(folder)) return missing;
  const std::string source = find_chat_template(folder, chat_template).value().source;
  const Tokenizer tokenizer = Tokenizer::open(folder);
  const Regex marker(R"(<\|\w+\|>|<(start|end)_of_turn>)");
  for (size_t from = 0; const auto found = marker.find(source, from);) {
    from = found->end;
    std::string token = source.substr(found->begin, found->end - found->begin);
    if (!tokenizer.find(token) && std::ranges::count(missing, token) == 0)
      missing.push_back(std::move(token));
  }
  return missing;
}

Path with_added_tokens(const Path& folder, const std::vector<std::string>& tokens,
                       const std::string& chat_template) {
  if (tokens.empty()) return folder;
  const Tokenizer before = Tokenizer::open(folder);
  std::vector<std::string> added;
  for (const std::string& token : tokens) {
    if (token.empty()) refuse("added_tokens: a token is empty");
    if (std::ranges::count(tokens, token) > 1) refuse("added_tokens has {} twice", token);
    const std::optional<int32_t> id = before.find(token);
    if (!id) added.push_back(token);
    if (id && !before.is_added(*id) && before.decode({*id}, Specials::With) != token)
      refuse("added_tokens: {} is how the vocabulary spells another piece of text; remove it",
             token);
  }
  if (added.empty()) return folder;

  Files files = tokenizer_files_in(folder);
  list_tokens(files, added, before.size(),
              find_chat_template(folder, chat_template).value_or(ChatTemplate()).source);
  Path changed = store(std::move(files), folder);
  if (Tokenizer::open(changed).find(added.front()) != before.size()) {
    refuse(
        "added_tokens: {} would take the id of another token, which this tokenizer's files do "
        "not list; save it again with transformers",
        added.front());
  }
  return changed;
}

bool changes_tokenizer(const PeftAdapter& adapter) {
  return std::ranges::any_of(adapter.files, [](const auto& file) {
    return file.first != kChatTemplateFile && file.first != kModelCardFile;
  });
}

Path tokenizer_folder_for(const Path& base, const PeftAdapter* adapter) {
  if (adapter == nullptr || !changes_tokenizer(*adapter)) return base;
  return store(files_with(base, *adapter), base);
}

Path with_roles(Path folder, const ModelSettings& model) {
  folder = with_role(folder, "bos", model.bos_token);
  folder = with_role(folder, "eos", model.eos_token);
  return with_role(folder, "unk", model.unk_token);
}

Files tokenizer_files_in(const Path& folder) {
  Files files;
  for (const std::string& name : Tokenizer::file_names()) {
    if (fs::exists(folder / name)) files[name] = read_file(folder / name);
  }
  return files;
}

void set_chat_template(Files& files, const std::string& source) {
  std::erase_if(files, [](const auto& file) { return is_template(file.first); });
  files[std::string(kChatTemplateFile)] = source;
  if (files.contains(kSettingsFile)) set_key(files, kSettingsFile, "chat_template", source);
}

}  // namespace shardtune
