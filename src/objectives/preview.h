#pragma once
// Examples as the model will see them, for people.

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "core/files.h"
#include "objectives/objective.h"
#include "text/tokenizer.h"

namespace shardtune {

// Shows ids as text, or as numbers if there is no tokenizer. All that it returns is safe to print.
class Printer {
 public:
  Printer(const Path& tokenizer_folder, bool color);

  static std::string printable(std::string_view text);
  std::string text(std::span<const int32_t> ids) const;
  std::string marked(std::string_view text) const;
  // With the tokens that have a label marked, but for the first, which nothing predicts.
  std::string marked_runs(data::Sequence sequence) const;
  // Token by token, each followed by the name of its label, if it has one.
  std::string tagged(const data::Example& example,
                     const std::function<std::string(int32_t)>& name_of) const;

 private:
  bool color_;
  std::optional<Tokenizer> tokenizer_;
};

// The first `count` examples.
std::string preview(const Objective& objective, const data::Dataset& dataset,
                    const Printer& printer, int64_t count);

}  // namespace shardtune
