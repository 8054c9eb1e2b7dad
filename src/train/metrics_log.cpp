#include "train/metrics_log.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/json.h"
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

}  // namespace shardtune
