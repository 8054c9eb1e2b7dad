#include "rewards/built_ins.h"

#include <algorithm>

#include "core/regex.h"
#include "data/encoding/columns.h"
#include "data/readers/json.h"

namespace shardtune::rewards {
namespace {

constexpr std::string_view kExactMatch = "exact_match";
constexpr std::string_view kNumberMatch = "number_match";
constexpr std::string_view kPattern = "pattern";

bool has(const Settings& settings, std::string_view name) {
  return std::ranges::count(settings.reward_funcs, name) > 0;
}

// Commas may part the thousands, as LaTeX writes them too. A dash after a digit or a letter is no
// sign.
std::optional<double> last_number_in(std::string_view text) {
  static const Regex kNumber(
      R"(((?<![\w)])(-|−)(\\?\$)?)?)"
      R"(((\d{1,3}((,|\{,\}|,\\!|\\,)\d{3})+(?!\d)|\d+)(\.\d+)?|(?<![\w.])\.\d+)([eE][-+]?\d+)?)");
  std::optional<Regex::Span> last;
  while (const auto next = kNumber.find(text, last ? last->end : 0)) last = next;
  if (!last) return std::nullopt;
  std::string number(text.substr(last->begin, last->end - last->begin));
  if (constexpr std::string_view kMinus = "−"; number.starts_with(kMinus))
    number.replace(0, kMinus.size(), "-");
  std::erase_if(number, [](char c) {
    return std::string_view(R"(,${}\!)").find(c) != std::string_view::npos;
  });
  return data::number_in(number);
}

Regex pattern_of(const Settings& settings) {
  try {
    return Regex(settings.reward_pattern, Regex::Mode::Text);
  } catch (const InputError& error) {
    refuse("reward_pattern: {}", error.what());
  }
}

std::optional<std::string> answer_to(const Completion& completion, const Settings& settings) {
  const data::Row row{.cells = data::json_members(completion.columns)};
  const data::Cell* cell = row.find(settings.answer_field);
  if (cell == nullptr || cell->is_empty()) return std::nullopt;
  return cell->text;
}

Scores ask(std::string_view name, std::span<const Completion> completions,
           const Settings& settings) {
  Scores scores;
  if (name == kPattern) {
    const Regex pattern = pattern_of(settings);
    for (const Completion& completion : completions)
      scores.emplace_back(pattern.find(completion.text).has_value());
    return scores;
  }
  for (const Completion& completion : completions) {
    const std::optional<std::string> answer = answer_to(completion, settings);
    if (!answer) {
      scores.emplace_back();
    } else if (name == kExactMatch) {
      scores.emplace_back(data::trim(completion.text) == data::trim(*answer));
    } else {
      scores.emplace_back(last_number_in(completion.text) == last_number_in(*answer));
    }
  }
  return scores;
}

}  // namespace

std::vector<std::string_view> built_in_names() { return {kExactMatch, kNumberMatch, kPattern}; }

void check_built_ins(const Settings& settings) {
  if (has(settings, kPattern) && settings.reward_pattern.empty())
    refuse("reward_funcs has pattern, but reward_pattern is not set: give a regular expression");
  if (!has(settings, kPattern) && !settings.reward_pattern.empty())
    refuse("reward_pattern is set, but nothing uses it: add pattern to reward_funcs");
  pattern_of(settings);
}

bool needs_answer(const Settings& settings) {
  return has(settings, kExactMatch) || has(settings, kNumberMatch);
}

const data::Cell& answer_in(const data::Row& row, const Settings& settings) {
  const data::Cell* cell = row.find(settings.answer_field);
  if (cell == nullptr) {
    refuse("it has no `{}` for {} to compare with; its columns are {}; set answer_field",
           settings.answer_field, has(settings, kExactMatch) ? kExactMatch : kNumberMatch,
           row.column_names());
  }
  if (cell->is_empty()) return *cell;
  const std::string& answer = data::text_of(*cell);
  if (has(settings, kNumberMatch) && !last_number_in(answer))
    refuse("`{}` has no number for {}: {}", cell->name, kNumberMatch, data::excerpt(answer));
  return *cell;
}

std::vector<Reward> ask_built_ins(std::span<const Completion> completions,
                                  const Settings& settings) {
  std::vector<Reward> rewards;
  rewards.reserve(settings.reward_funcs.size());
  for (const std::string& name : settings.reward_funcs)
    rewards.push_back({name, ask(name, completions, settings)});
  return rewards;
}

}  // namespace shardtune::rewards
