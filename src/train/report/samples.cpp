#include "train/report/samples.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "core/utf8.h"
#include "train/report/html.h"

namespace shardtune::report {
namespace {

constexpr int kRowsRead = 64;  // at each place
constexpr size_t kRowsShown = 8;
constexpr size_t kBytesShown = 4000;  // of one text

// A chat shows as its turns.
std::string prompt_in(const JsonObject& row) {
  if (!row.holds<std::vector<JsonObject>>("prompt"))
    return row.holds<std::string>("prompt") ? row.get<std::string>("prompt") : "";
  std::vector<std::string> turns;
  for (const JsonObject& turn : row.get<std::vector<JsonObject>>("prompt")) {
    turns.push_back(turn.get<std::string>("role", "") + ": " +
                    (turn.holds<std::string>("content") ? turn.get<std::string>("content")
                                                        : turn.json().dump()));
  }
  return join(turns, "\n");
}

void add_row(std::string_view line, std::vector<Group>& groups) {
  try {
    const JsonObject row = JsonObject::parse(line, "completions.jsonl");
    const Group own{row.get<int64_t>("step"), row.get<int64_t>("index"), prompt_in(row)};
    const Sample sample{
        row.has("completion") ? row.get<std::string>("completion") : row.text_of("completion_ids"),
        row.find<double>("reward"), row.find<double>("advantage")};
    if (groups.empty() || groups.back().step != own.step || groups.back().row != own.row)
      groups.push_back(own);
    groups.back().samples.push_back(sample);
  } catch (const InputError& error) {
    log::debug("{}", error.what());
  }
}

// Of the whole lines from `start` on.
std::vector<Group> groups_from(std::string_view text, size_t start) {
  std::vector<Group> groups;
  for (int row = 0; row < kRowsRead && start < text.size(); ++row) {
    const size_t end = std::min(text.find('\n', start), text.size());
    add_row(text.substr(start, end - start), groups);
    start = end + 1;
  }
  return groups;
}

size_t lines_back(std::string_view text, size_t from, int lines) {
  for (int line = 0; line < lines && from > 0; ++line)
    from = from < 2 ? 0 : text.rfind('\n', from - 2) + 1;
  return from;
}

// A whole group comes before one that the rows read have only a part of.
std::pair<size_t, double> interest_of(const Group& group) {
  double most = 0;
  for (const Sample& sample : group.samples)
    most = std::max(most, std::abs(sample.advantage.value_or(0)));
  return {group.samples.size(), most};
}

std::string shortened_html(std::string_view text) {
  if (text.size() <= kBytesShown) return escaped(text);
  size_t end = kBytesShown;
  while (end > 0 && continues_character(text[end])) --end;
  return fmt::format("{} <small>and {} more bytes</small>", escaped(text.substr(0, end)),
                     text.size() - end);
}

std::string group_html(Group group) {
  std::string html = fmt::format("<h3>Step {}, row {}</h3>", group.step, group.row);
  if (!group.prompt.empty())
    html += fmt::format(R"(<p class="prompt">{}</p>)", shortened_html(group.prompt));
  html += R"(<div class="table"><table class="samples"><thead><tr><th>reward</th>)"
          "<th>advantage</th><th>completion</th></tr></thead><tbody>\n";
  // The best and the worst.
  std::vector<Sample>& samples = group.samples;
  std::ranges::stable_sort(samples, std::greater(), &Sample::reward);
  if (samples.size() > kRowsShown)
    samples.erase(samples.begin() + kRowsShown / 2, samples.end() - kRowsShown / 2);
  const auto number = [](const std::optional<double>& value) {
    return value ? format_metric("", *value) : "none";
  };
  for (const Sample& sample : samples) {
    html += fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td></tr>\n", number(sample.reward),
                        number(sample.advantage), shortened_html(sample.text));
  }
  return html + "</tbody></table></div>\n";
}

}  // namespace

std::vector<Group> read_samples(const Path& file) {
  if (!std::filesystem::exists(file) || std::filesystem::is_empty(file)) return {};
  const MappedFile mapped(file);
  const std::string_view text = mapped.contents();
  const size_t last = lines_back(text, text.size(), kRowsRead);
  std::vector<Group> shown;
  const auto show = [&](std::vector<Group> groups, bool takes_last_step) {
    if (groups.empty()) return;
    const int64_t step = (takes_last_step ? groups.back() : groups.front()).step;
    if (!shown.empty() && shown.back().step >= step) return;
    std::erase_if(groups, [&](const Group& group) { return group.step != step; });
    shown.push_back(std::ranges::max(groups, {}, interest_of));
  };
  show(groups_from(text, 0), false);
  show(groups_from(text, lines_back(text, text.size() / 2, kRowsRead / 2)), true);
  show(groups_from(text, last), true);
  return shown;
}

std::string samples_html(std::span<const History> runs) {
  std::string html;
  for (const History& run : runs) {
    if (run.samples.empty()) continue;
    html +=
        fmt::format("<h2>Completions{}</h2>", runs.size() > 1 ? " of " + escaped(run.name) : "");
    for (const Group& group : run.samples) html += group_html(group);
  }
  return html;
}

}  // namespace shardtune::report
