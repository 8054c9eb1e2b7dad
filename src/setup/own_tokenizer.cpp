#include "setup/own_tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "core/hash.h"
#include "core/json.h"
#include "core/output_file.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

constexpr const char* kSettingsFile = "tokenizer_config.json";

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
    refuse("{}_token: the tokenizer has no token {}; remove the key, or name one that it has", role,
           token);
  }
  if (id == tokenizer.special_id(role)) return folder;
  Files files = tokenizer_files_in(folder);
  set_key(files, kSettingsFile, role + "_token", token);
  if (const char* older = "special_tokens_map.json"; files.contains(older)) {
    set_key(files, older, role + "_token", token);
  }
  return store(std::move(files), folder);
}

}  // namespace

bool changes_tokenizer(const PeftAdapter& adapter) {
  return std::ranges::any_of(adapter.files, [](const auto& file) {
    return file.first != kChatTemplateFile && file.first != kModelCardFile;
  });
}

Path tokenizer_folder_for(const Path& base, const PeftAdapter* adapter,
                          const ModelSettings& model) {
  Path folder = base;
  if (adapter != nullptr && changes_tokenizer(*adapter)) {
    folder = store(files_with(base, *adapter), base);
  }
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
