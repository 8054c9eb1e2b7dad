// The other trainers' lists of datasets, as train_file and validation_file.

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "core/regex.h"
#include "core/text.h"
#include "options/foreign/translation.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

// The keys and roles of a turn that rows may have as they are, each after what it is read as.
constexpr std::string_view kTurnWords =
    "role=role role=from content=content content=value system=system user=user user=human "
    "assistant=assistant assistant=gpt assistant=model tool=tool tool=observation "
    "observation=observation observation=tool function=function_call";

// The columns that are found without being named.
constexpr std::string_view kUsualFields = "text messages conversations";

bool is_local(const std::string& name) {
  std::error_code ignored;
  const Regex data_file(R"(.*\.(jsonl?|[ct]sv|txt|parquet|gz)|[./~].*|.*[*?].*)");
  return fs::exists(name, ignored) || data_file.matches_whole(name);
}

// `key` is a role or a key of a turn, as in `user`, `user_tag` and `message_field_role`.
bool is_read_as(std::string_view key, const std::string& word) {
  if (key.ends_with("_tag")) key = key.substr(0, key.rfind('_'));
  return has_word(kTurnWords, fmt::format("{}={}", key.substr(key.rfind('_') + 1), word));
}

bool has_only_turn_words(const Setting& setting) {
  return std::ranges::all_of(
             setting.values,
             [&](const std::string& word) { return is_read_as(setting.key, word); }) &&
         std::ranges::all_of(setting.members, has_only_turn_words);
}

// Gathers the files for one of our two keys.
class Sources {
 public:
  Sources(Translation& file, const char* key, bool is_alone)
      : file_(file), key_(key), is_alone_(is_alone) {
    const std::optional<Setting> own = file.find(key);
    is_replaced_ = own && own->overrides;
  }

  // Axolotl's and TRL's lists.
  void add_entries(const Setting& list) {
    if (!list.values.empty()) reject(list, fmt::format("write {}: FILE", key_));
    for (const Setting& entry : list.members) add_entry(entry);
  }

  void add_name(const Setting& source, const std::string& name) {
    if (is_local(name)) return add_file(source, name);
    if (is_replaced_) return;
    if (is_alone_ && key_ == std::string_view("train_file")) {
      is_from_hub_ = true;
      return file_.set(source, "dataset_name", name);
    }
    reject(source,
           fmt::format("there is no such file, and only a lone dataset is fetched from the hub. "
                       "Run `hf download --repo-type dataset {} --local-dir DIR`, and "
                       "write {}: a file in DIR",
                       name, key_));
  }

  // LLaMA-Factory's names are looked up in a catalogue.
  void add_catalogued(const Setting& names, const Path& folder) {
    const Path catalogue = folder / "dataset_info.json";
    try {
      const JsonObject entries = fs::exists(catalogue) ? JsonObject::read(catalogue) : JsonObject();
      for (const std::string& name : split_words(names.text(), ',')) {
        if (entries.has(name)) {
          add_described(names, entries.get<JsonObject>(name), folder);
        } else if (is_local(name)) {
          add_file(names, name);
        } else {
          reject(names, fmt::format("{} is not listed in {}; write {}: its file", name,
                                    catalogue.string(), key_));
        }
      }
    } catch (const InputError& error) {
      reject(names, error.what());
    }
  }

  void finish() {
    if (paths_.empty() || is_replaced_) return;
    if (paths_.size() == 1) return file_.set(source_, key_, paths_.front());
    // A glob would pass over a part that matches nothing.
    for (const std::string& path : paths_) {
      std::error_code ignored;
      if (fs::is_regular_file(path, ignored) && path.find_first_of("{,}*?[") == std::string::npos) {
        continue;
      }
      return reject(source_, fmt::format("{} is not a file with a plain name; put the files in one "
                                         "folder, and write {}: that folder",
                                         path, key_));
    }
    file_.set(source_, key_, "{" + join(paths_, ",") + "}");
  }

 private:
  void reject(const Setting& setting, std::string_view advice) {
    if (!is_replaced_) file_.reject(setting, advice, key_);
  }

  void add_file(const Setting& source, std::string path) {
    source_ = source;
    paths_.push_back(std::move(path));
  }

  void add_entry(const Setting& entry) {
    const Setting* path = entry.member("path");
    const Setting* files = entry.member("data_files");
    if (path == nullptr) return reject(entry, fmt::format("write {}: FILE", key_));
    const bool names_format = has_word("json csv parquet text", path->text());
    if (files == nullptr || !(names_format || is_local(path->text()))) {
      if (files != nullptr) reject(*files, "download those files, and write train_file");
      add_name(*path, path->text());
    } else {
      if (!files->members.empty()) reject(*files, "write train_file and validation_file");
      for (const std::string& name : files->values) {
        const Path inside = Path(path->text()) / name;
        std::error_code ignored;
        add_file(*files, fs::exists(inside, ignored) ? inside.string() : name);
      }
    }
    const Setting* type = entry.member("type");
    const Setting* field = entry.member("field");
    if (type != nullptr && type->text() == "completion" && (field == nullptr || field->is_null()))
      add_field(*type, "text");
    for (const Setting& detail : entry.members) {
      if (!detail.is_null() && !has_word("path data_files ds_type", detail.key)) add_detail(detail);
    }
  }

  // One option serves all the files, so with several a usual name is left for each to show.
  void add_field(const Setting& source, const std::string& column) {
    if ((is_alone_ && !is_replaced_) || !has_word(kUsualFields, column))
      file_.set(source, "dataset_text_field", column);
  }

  void add_detail(const Setting& detail) {
    const std::string& key = detail.key;
    const std::string value = detail.text();
    if (key == "type") {
      if (value == "alpaca") return file_.set(detail, "prompt_format", "alpaca");
      if (has_word("chat_template chat_template.default sharegpt completion", value)) return;
      reject(detail,
             "remove it, and give the rows the columns of one of the shapes in docs/data.md");
    } else if (has_word("field field_messages", key)) {
      add_field(detail, value);
    } else if (has_word("field_chosen field_rejected field_prompt field_tools", key)) {
      const std::string column = key.substr(key.find('_') + 1);
      if (value != column) reject(detail, fmt::format("rename that column to `{}`", column));
    } else if (has_word("message_property_mappings message_field_role message_field_content roles",
                        key)) {
      if (!has_only_turn_words(detail)) reject(detail, "give each turn a `role` and a `content`");
    } else if (is_from_hub_ && has_word("split name revision", key)) {
      file_.set(detail,
                key == "split"  ? "dataset_train_split"
                : key == "name" ? "dataset_config"
                                : "dataset_revision",
                value);
    } else if (key == "split") {
      if (value != "train") reject(detail, "remove it, and give a file of those rows alone");
    } else if (key == "roles_to_train") {
      if (!has_word("assistant gpt", value))
        reject(detail, "only the assistant's turns are trained, or with train_on: all, every turn");
    } else if (key == "train_on_eos") {
      if (value != "turn")
        reject(detail, "remove it; the end token of each trained turn is trained");
    } else if (key == "chat_template") {
      if (value != "tokenizer_default")
        reject(detail, "set it outside `datasets`, for all of them");
    } else {
      reject(detail, "remove it; a file's own columns say what its rows are (docs/data.md)");
    }
  }

  void add_described(const Setting& names, const JsonObject& entry, const Path& folder) {
    if (entry.has("file_name") && !entry.has("hf_hub_url")) {
      add_file(names, folder / entry.get<std::string>("file_name"));
    } else {
      if (!entry.has("hf_hub_url")) return reject(names, fmt::format("write {}: its file", key_));
      add_name(names, entry.get<std::string>("hf_hub_url"));
    }
    if (entry.has("subset") || entry.has("folder") ||
        entry.get<std::string>("split", "train") != "train")
      reject(names,
             entry.source() +
                 " names a part of it; set dataset_name, dataset_config and dataset_train_split");
    if (entry.has("num_samples")) {
      reject(names, entry.source() + " has num_samples; give a file of those rows alone");
    }
    const auto columns = entry.get<JsonObject>("columns", {});
    for (const std::string& role : columns.keys()) {
      add_column(names, role, columns.get<std::string>(role, ""));
    }
    if (columns.has("response") &&
        columns.get<std::string>("prompt", "instruction") != "instruction") {
      file_.set(names, "target_field", columns.get<std::string>("response"));
      file_.set(names, "prompt_format", "chat");
    }
    const auto tags = entry.get<JsonObject>("tags", {});
    for (const std::string& tag : tags.keys()) {
      if (is_read_as(tag, tags.get<std::string>(tag, ""))) continue;
      reject(names, fmt::format("{} has its own {}; give each turn a `role` and a `content`",
                                entry.source(), tag));
    }
  }

  void add_column(const Setting& names, const std::string& role, const std::string& column) {
    if (column.empty() ||
        has_word("prompt=instruction query=input response=output history=history kto_tag=label "
                 "system=system tools=tools chosen=chosen rejected=rejected",
                 role + "=" + column)) {
      return;
    }
    if (has_word("prompt messages", role)) return add_field(names, column);
    if (role == "response") {
      file_.set(names, "target_field", column);
      return file_.set(names, "prompt_format", "chat");
    }
    if (has_word("images videos audios", role)) return reject(names, "only text can be read");
    reject(names, fmt::format("its column `{}` cannot be read as `{}`; write the rows as "
                              "`messages` (docs/data.md)",
                              column, role));
  }

  Translation& file_;
  const char* key_;
  bool is_alone_;     // the file names one dataset in all
  bool is_replaced_;  // by a flag, so that the file's datasets do not matter
  bool is_from_hub_ = false;
  Setting source_;
  std::vector<std::string> paths_;
};

size_t count_datasets(const Translation& file) {
  size_t count = 0;
  for (const char* key : {"datasets", "test_datasets", "dataset", "eval_dataset"}) {
    if (const std::optional<Setting> list = file.find(key))
      count +=
          list->members.size() + (list->values.empty() ? 0 : split_words(list->text(), ',').size());
  }
  return count;
}

}  // namespace

void translate_data(Translation& file) {
  const std::optional<Setting> dataset_dir = file.take("dataset_dir");
  const Path folder = dataset_dir ? dataset_dir->text() : "data";

  const bool is_alone = count_datasets(file) == 1;
  Sources train(file, "train_file", is_alone);
  if (const auto list = file.take("datasets")) train.add_entries(*list);
  // TRL takes files under this key too. A flag for the training rows replaces the file's dataset.
  const auto name = file.find("dataset_name");
  const auto files = file.find("train_file");
  if (name && (is_local(name->text()) || (files && files->overrides && !name->overrides))) {
    file.take("dataset_name");
    train.add_name(*name, name->text());
    for (const auto& [key, usual] :
         {std::pair{"dataset_train_split", "train"}, {"dataset_test_split", "test"}}) {
      if (const auto split = file.find(key); split && split->text() == usual) file.take(key);
    }
  }
  if (const auto names = file.take("dataset")) train.add_catalogued(*names, folder);
  train.finish();

  Sources validation(file, "validation_file", is_alone);
  if (const auto list = file.take("test_datasets")) validation.add_entries(*list);
  if (const auto names = file.take("eval_dataset")) validation.add_catalogued(*names, folder);
  validation.finish();
}

}  // namespace shardtune
