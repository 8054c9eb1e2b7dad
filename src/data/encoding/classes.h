#pragma once
// What a classifier's labels mean: names, class ids or values to regress on.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/readers/row.h"
#include "data/settings.h"
#include "text/omission.h"

namespace shardtune::data {

class Classes {
 public:
  Classes() = default;
  // No names means regression.
  explicit Classes(std::vector<std::string> names);

  const std::vector<std::string>& names() const { return names_; }
  bool is_regression() const { return names_.empty(); }

  // Both refuse a label that does not fit. -100 is the ignored label.
  int32_t id_of(const Cell& label) const;
  static float value_of(const Cell& label, const Origin& origin, std::vector<Omission>& doubts);

 private:
  std::vector<std::string> names_;
  std::map<std::string, int32_t> ids_;
  bool has_number_for_name_ = false;
};

// The classes, where the settings fix them without a look at the data.
std::optional<Classes> classes_from(const Settings& settings);

// Collects the labels of the training rows, to decide what they mean.
class LabelSurvey {
 public:
  void add(const Cell& label, const Row& row);
  Classes decide(const Settings& settings, bool may_regress) const;

 private:
  struct Seen {
    std::string spelling;
    std::string place;
  };

  void check_decimal_mark(const Cell& label);
  Classes named_classes(const Settings& settings) const;

  std::map<std::string, Seen> distinct_;
  int64_t labels_ = 0;
  int64_t numbers_ = 0;  // however they are written
  int64_t amounts_ = 0;  // such as 1,234.5 or $2.50, which are not read as numbers
  Seen first_amount_;
  int64_t strings_ = 0;  // in a format with types
  bool has_fraction_ = false;
  char decimal_mark_ = 0;
  double least_ = 0;
  double most_ = 0;
};

}  // namespace shardtune::data
