#include "train/report/classes.h"

#include <algorithm>

#include "train/report/html.h"

namespace shardtune::report {
namespace {

// Text stays readable on the darkest cell.
constexpr double kDarkestShade = 0.6;

std::string name_html(const JsonObject& scores) {
  return fmt::format("<th>{}</th>", escaped(scores.get<std::string>("name")));
}

std::string scores_html(const std::vector<JsonObject>& classes) {
  std::string html =
      R"(<div class="table"><table><thead><tr><td></td><th>precision</th><th>recall</th>)"
      "<th>F1</th><th>labels</th></tr></thead><tbody>\n";
  for (const JsonObject& scores : classes) {
    html += fmt::format("<tr>{}<td>{:.3f}</td><td>{:.3f}</td><td>{:.3f}</td><td>{}</td></tr>\n",
                        name_html(scores), scores.get<double>("precision"),
                        scores.get<double>("recall"), scores.get<double>("f1"),
                        scores.get<int64_t>("support"));
  }
  return html + "</tbody></table></div>\n";
}

std::string confusion_html(const std::vector<JsonObject>& classes, const std::vector<Json>& rows) {
  std::string html =
      "<p>Each row is a label, and each column a prediction.</p>"
      R"(<div class="table"><table class="confusion"><thead><tr><th></th>)";
  for (const JsonObject& scores : classes) html += name_html(scores);
  html += "</tr></thead><tbody>\n";
  for (size_t label = 0; label < std::min(rows.size(), classes.size()); ++label) {
    const double support = std::max(classes[label].get<double>("support"), 1.0);
    html += "<tr>" + name_html(classes[label]);
    for (const double count :
         rows[label].as<std::vector<double>>().value_or(std::vector<double>())) {
      html += fmt::format(R"(<td style="--share: {:.2f}">{:.0f}</td>)",
                          kDarkestShade * count / support, count);
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

}  // namespace

std::string classes_html(std::span<const History> runs) {
  std::string html;
  for (const History& run : runs) {
    if (!run.by_class) continue;
    const auto classes = run.by_class->get<std::vector<JsonObject>>("classes");
    html += fmt::format("<h2>Classes{}, at step {}</h2>{}",
                        runs.size() > 1 ? " of " + escaped(run.name) : "", run.by_class_step,
                        scores_html(classes));
    if (const auto rows = run.by_class->find<std::vector<Json>>("confusion"))
      html += confusion_html(classes, *rows);
  }
  return html;
}

}  // namespace shardtune::report
