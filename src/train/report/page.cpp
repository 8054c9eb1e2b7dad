#include "train/report/page.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "core/math.h"
#include "train/report/chart.h"
#include "train/report/classes.h"
#include "train/report/html.h"
#include "train/report/ranks.h"
#include "train/report/samples.h"
#include "train/report/signal.h"

namespace shardtune::report {
namespace {

using Runs = std::span<const History>;
using Names = std::vector<std::string>;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1f2328; --faint: #656d76; --rule: #d8dee4; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --faint: #9198a1; --rule: #343b43; --paper: #14171b }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 1120px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
h3 { font-size: 1rem; margin: 1.5rem 0 .25rem }
small { color: var(--faint) }
.prompt { margin: 0; color: var(--faint); white-space: pre-wrap; overflow-wrap: anywhere }
.samples td:last-child { width: 100%; unicode-bidi: plaintext }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.5rem .25rem 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid var(--rule) }
td, thead th { overflow-wrap: anywhere; white-space: pre-wrap; min-width: 6rem }
tbody th { font-weight: normal; color: var(--faint) }
.confusion td, .confusion thead th { min-width: 2rem; padding: .25rem .5rem; text-align: right }
.confusion td { background: rgb(0 114 178 / var(--share)) }
.key { display: inline-block; width: .75em; height: .75em; margin-right: .4em; border-radius: 2px;
       background: var(--run) }
.charts { display: grid; gap: 1.5rem 2rem; margin-top: 2rem;
          grid-template-columns: repeat(auto-fill, minmax(min(100%, 420px), 1fr)) }
figure { margin: 0 }
figcaption { font-weight: 600; overflow-wrap: anywhere }
figcaption small { font-weight: normal; color: var(--faint) }
svg text { font-size: 11px; fill: var(--faint) }
.grid { stroke: var(--rule) }
.line path { fill: none; stroke: var(--run); stroke-width: 1.5; stroke-linecap: round;
             stroke-linejoin: round }
.line circle { fill: var(--run) }
.dashed path { stroke-dasharray: 4 4 }
.dashed circle { fill: var(--paper); stroke: var(--run); stroke-width: 1.5 }
)";

// Okabe and Ito's colours, which colour-blind readers can tell apart. Further runs get other hues.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};

struct Panel {
  std::string metric;
  std::string title;
  bool from_zero = true;
  bool with_validation = false;
};

void add_once(Names& names, const std::string& name) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

Names evaluation_metrics(Runs runs) {
  Names names{"eval_loss"};
  for (const History& run : runs) {
    for (const Metrics& row : run.rows) {
      for (const auto& figure : row) {
        if (figure.first.starts_with(kEvalPrefix)) add_once(names, figure.first);
      }
    }
  }
  return names;
}

// A row for each label that has any text, and a column for each run.
std::string table_html(Runs runs, const Names& labels,
                       const std::function<std::string(const History&, const std::string&)>& cell) {
  std::string html = R"(<div class="table"><table>)";
  if (runs.size() > 1) {
    html += "<thead><tr><td></td>";
    for (size_t i = 0; i < runs.size(); ++i) {
      html +=
          fmt::format(R"(<th><span class="key run{}"></span>{}</th>)", i, escaped(runs[i].name));
    }
    html += "</tr></thead>";
  }
  html += "<tbody>\n";
  for (const std::string& label : labels) {
    std::string cells;
    bool has_text = false;
    for (const History& run : runs) {
      const std::string text = cell(run, label);
      has_text = has_text || !text.empty();
      cells += fmt::format("<td>{}</td>", escaped(text));
    }
    if (has_text) html += fmt::format("<tr><th>{}</th>{}</tr>\n", escaped(label), cells);
  }
  return html + "</tbody></table></div>\n";
}

// The adapter's score leads, since that is what will be served; until there is one, the latest.
std::string score_text(const History& run, const std::string& metric) {
  std::vector<Point> points = run.series(metric);
  if (points.empty()) return "";
  const auto at = [&](const Point& point) {
    return fmt::format("{} at step {}", format_metric(metric, point.value),
                       format_metric("step", point.step));
  };
  const auto saved = std::ranges::find(points, run.saved_step.value_or(-1), &Point::step);
  const Point last = points.back();
  const Point shown = saved != points.end() ? *saved : last;
  std::string text = saved != points.end() ? format_metric(metric, shown.value) : at(shown);
  if (points[0].step == 0 && shown.step > 0) {
    text += fmt::format(", from {}", format_metric(metric, points[0].value));
  }
  if (last.step != shown.step) text += "; last " + at(last);

  std::erase_if(points, [](const Point& point) { return std::isnan(point.value); });
  const auto lowest = std::ranges::min_element(points, {}, &Point::value);
  if (metric == "eval_loss" && lowest != points.end() && lowest->step != shown.step &&
      lowest->step != last.step) {
    text += "; lowest " + at(*lowest);
  }
  return text;
}

std::string outcome(const History& run, const std::string& metric) {
  if (metric == "model") return run.option("model_name_or_path");
  if (metric == "objective") return run.option("objective");
  if (metric == "state") return run.state;
  if (metric == "adapter") {
    if (!run.saved_step) return "";
    return "of step " + format_metric("step", static_cast<double>(*run.saved_step));
  }
  if (metric.starts_with(kEvalPrefix)) return score_text(run, metric);
  if (metric == "reward") return trend_of(run, metric);
  std::vector<Point> points = run.series(metric);
  if (points.empty()) return metric == "step" ? "none logged yet" : "";
  const double last = points.back().value;
  std::erase_if(points, [](const Point& point) { return std::isnan(point.value); });
  std::ranges::stable_sort(points, {}, &Point::value);
  if (metric == "tokens_per_s" && !points.empty()) {
    return format_metric(metric, points[points.size() / 2].value) + " (median)";
  }
  const bool is_peak = metric == "peak_memory_bytes" && !points.empty();
  return format_metric(metric, is_peak ? points.back().value : last);
}

std::string summary_html(Runs runs) {
  Names labels{"model", "objective", "state", "adapter"};
  // Where there is a reward, it says more than the loss.
  labels.insert(labels.end(), {"eval_reward", "reward"});
  for (const std::string& metric : evaluation_metrics(runs)) add_once(labels, metric);
  labels.insert(labels.end(), {"step", "epoch", "loss", "tokens_per_s", "peak_memory_bytes"});
  return table_html(runs, labels, outcome);
}

std::string figure_html(Runs runs, const Panel& panel) {
  std::vector<Line> lines;
  std::string note;
  for (size_t i = 0; i < runs.size(); ++i) {
    Line& line = lines.emplace_back(Line{i, runs[i].series(panel.metric)});
    if (panel.metric == "peak_memory_bytes") {
      for (Point& point : line.points) point.value /= kGiB;
    }
    const std::vector<Point> held_out = runs[i].series(std::string(kEvalPrefix) + panel.metric);
    if (panel.with_validation && !held_out.empty()) {
      lines.push_back({i, held_out, true});
      note = " <small>validation is dashed</small>";
    }
  }
  const std::string title = escaped(panel.title);
  const std::string svg = chart_svg(title, lines, panel.from_zero);
  if (svg.empty()) return "";
  return fmt::format("<figure><figcaption>{}{}</figcaption>{}</figure>\n", title, note, svg);
}

// They come first, and are drawn only for runs that have them.
std::vector<Panel> reward_panels(Runs runs) {
  Names names;
  for (const History& run : runs) {
    for (const std::string& name : reward_names(run)) add_once(names, name);
  }
  std::vector<Panel> panels{{"reward", "Reward", false, true}};
  for (const std::string& name : names)
    panels.push_back({"rewards/" + name + "/mean", "Reward: " + name, false, true});
  panels.insert(
      panels.end(),
      {{"groups/no_signal_ratio", "Share of groups with no signal", true, true},
       {"completions/mean_length", "Tokens in a completion", true, true},
       {"completions/clipped_ratio", "Share of completions cut short", true, true},
       {"sampling/sampling_logp_difference/mean", "Sampler's gap in log-probability, per token"}});
  return panels;
}

std::string charts_html(Runs runs) {
  std::vector<Panel> panels = reward_panels(runs);
  panels.insert(panels.end(), {{"loss", "Loss", false, true},
                               {"learning_rate", "Learning rate"},
                               {"grad_norm", "Gradient norm, before clipping"},
                               {"tokens_per_s", "Tokens per second"},
                               {"peak_memory_bytes", "Peak memory, GiB"},
                               {"loss_scale", "Loss scale"}});
  // An objective's own figures, then those of evaluation.
  Names others;
  for (const History& run : runs) {
    for (const Metrics& row : run.rows) {
      for (const auto& [name, value] : row) {
        if (name == "step" || name == "epoch" || name.starts_with(kEvalPrefix)) continue;
        if (std::ranges::count(panels, name, &Panel::metric) == 0) add_once(others, name);
      }
    }
  }
  for (const Names& names : {others, evaluation_metrics(runs)}) {
    for (const std::string& metric : names) {
      const bool is_dashed_above = std::ranges::any_of(panels, [&](const Panel& panel) {
        return panel.with_validation && panel.metric != "loss" &&
               metric == std::string(kEvalPrefix) + panel.metric;
      });
      if (!is_dashed_above) panels.push_back({metric, metric, false});
    }
  }
  std::string html = R"(<div class="charts">)";
  for (const Panel& panel : panels) html += figure_html(runs, panel);
  return html + "</div>\n";
}

std::string options_html(Runs runs) {
  Names different;
  Names same;
  for (const History& run : runs) {
    for (const auto& option : run.options) {
      const bool shared = std::ranges::all_of(
          runs, [&](const History& other) { return other.option(option.first) == option.second; });
      add_once(shared ? same : different, option.first);
    }
  }
  std::string html;
  if (!different.empty()) {
    html += "<h2>Options that differ</h2>" + table_html(runs, different, &History::option);
  }
  if (!same.empty()) {
    html += runs.size() > 1 ? "<h2>Options in common</h2>" : "<h2>Options</h2>";
    html += table_html(runs.first(1), same, &History::option);
  }
  return html;
}

}  // namespace

std::string page_html(Runs runs) {
  std::string colours;
  for (size_t i = 0; i < runs.size(); ++i) {
    colours += fmt::format(".run{} {{ --run: {} }}\n", i,
                           i < kColours.size() ? std::string(kColours[i])
                                               : fmt::format("hsl({} 55% 48%)", i * 137 % 360));
  }
  const std::string title =
      runs.size() == 1 ? escaped(runs[0].name) : fmt::format("{} runs", runs.size());
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0} - shardtune</title>
<style>{1}{2}</style></head>
<body><h1>{0}</h1>
{3}{4}{5}{6}{7}{8}{9}</body></html>
)",
                     title, kStyle, colours, summary_html(runs), obstacles_html(runs),
                     charts_html(runs), samples_html(runs), classes_html(runs), ranks_html(runs),
                     options_html(runs));
}

}  // namespace shardtune::report
