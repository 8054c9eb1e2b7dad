#pragma once
// Rewrites the settings of Axolotl, LLaMA-Factory and TRL that are more than another name for one
// of ours. Mere names are in options/spellings.cpp.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "options/problems.h"
#include "options/setting.h"

namespace shardtune {

// Each setting that asks for what we do not do becomes a problem that says what to write instead.
std::vector<Setting> translate_foreign_settings(std::vector<Setting> settings, Problems& problems);

// What the rules in this folder work on. `keys` are separated by spaces.
class Translation {
 public:
  Translation(std::vector<Setting> settings, Problems& problems)
      : settings_(std::move(settings)), problems_(problems) {}

  // The one that wins among the settings of these keys, unless it is null.
  std::optional<Setting> find(std::string_view keys) const;
  // The same, and removes them all.
  std::optional<Setting> take(std::string_view keys);
  // Whether a setting is true. Rejects one that is neither true nor false.
  bool is_on(const std::optional<Setting>& setting);

  void add(Setting setting) { settings_.push_back(std::move(setting)); }
  // Adds a setting of ours that says what `source` does.
  void set(const Setting& source, std::string key, std::string value);
  void reject(const Setting& setting, std::string_view advice, std::string_view key = {});

  std::vector<Setting> result() &&;

 private:
  std::vector<Setting> settings_;
  Problems& problems_;
};

void translate_data(Translation& file);
void translate_template(Translation& file);

}  // namespace shardtune
