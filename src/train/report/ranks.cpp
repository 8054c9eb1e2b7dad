#include "train/report/ranks.h"

#include "train/report/html.h"

namespace shardtune::report {
namespace {

std::string times_html(const History& run) {
  const auto host_of = [&](size_t rank) { return run.hosts.empty() ? "" : run.hosts[rank]; };
  std::string html;
  if (const std::optional<SlowRank> slow = find_slow_rank(run.times)) {
    html +=
        fmt::format("<p><strong>{}</strong></p>\n", escaped(describe(*slow, host_of(slow->rank))));
  }
  html += R"(<div class="table"><table><thead><tr><th>rank</th><th>host</th><th>tokens</th>)"
          "<th>compute, s</th><th>waiting, s</th><th>collectives, s</th></tr></thead><tbody>\n";
  for (size_t rank = 0; rank < run.times.size(); ++rank) {
    const RankTime& time = run.times[rank];
    html += fmt::format(
        "<tr><th>{}</th><td>{}</td><td>{:.0f}</td><td>{:.3f}</td><td>{:.3f}</td><td>{:.3f}</td>"
        "</tr>\n",
        rank, escaped(host_of(rank)), time.tokens, time.compute_seconds, time.waiting_seconds,
        time.collective_seconds);
  }
  return html + "</tbody></table></div>\n";
}

}  // namespace

std::string ranks_html(std::span<const History> runs) {
  std::string html;
  for (const History& run : runs) {
    if (run.times.empty()) continue;
    if (runs.size() > 1) html += fmt::format("<h3>{}</h3>", escaped(run.name));
    html += times_html(run);
  }
  return html.empty() ? "" : "<h2>A recent step on each rank</h2>" + html;
}

}  // namespace shardtune::report
