#include "train/metrics_log.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/text.h"

namespace shardtune {
namespace {

bool was_saved(const std::string& line, int64_t step, int64_t evaluated_step) {
  try {
    const JsonObject row = JsonObject::parse(line, "");
    return row.get<int64_t>("step") <= (row.contains("eval_loss") ? evaluated_step : step);
  } catch (const InputError&) {
    return false;  // A killed job can leave half a line.
  }
}

std::string key_of(const TimeField& field) { return std::string("rank_") + field.name; }

}  // namespace

MetricsLog::MetricsLog(Path file, int64_t step, int64_t evaluated_step) : file_(std::move(file)) {
  std::string kept;
  if (std::filesystem::exists(file_)) {
    for (const std::string& line : split_words(read_file(file_), '\n')) {
      if (was_saved(line, step, evaluated_step)) kept += line + "\n";
    }
  }
  write_file(file_, kept);
  stream_.open(file_, std::ios::app);
}

void MetricsLog::append(std::string_view lines) {
  stream_ << lines << std::flush;
  if (!stream_) fail("cannot write {}: {}", file_.string(), std::strerror(errno));
}

void MetricsLog::append(const Metrics& row, const RankTimes& times) {
  Json line = Json::parse(to_json_line(row), file_.string());
  for (const TimeField& field : kTimeFields) {
    Json list;
    for (const RankTime& time : times) list.push_back(static_cast<float>(time.*field.value));
    if (times.size() > 1) line.set(key_of(field), list);
  }
  append(line.dump(Json::Style::Spaced) + "\n");
}

RankTimes times_in(const JsonObject& row) {
  RankTimes times;
  for (const TimeField& field : kTimeFields) {
    const auto values = row.get<std::vector<double>>(key_of(field), {});
    times.resize(std::max(times.size(), values.size()));
    for (size_t rank = 0; rank < values.size(); ++rank) times[rank].*field.value = values[rank];
  }
  return times;
}

}  // namespace shardtune
