#pragma once
// What the tests of accidents share: the job, and how to read what it leaves.

#include <sstream>

#include "support/process.h"

namespace shardtune::test {

inline Path model() { return source_path("tests/fixtures/models/llama"); }

inline Path program() {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("shardtune");
}

inline constexpr int kSteps = 80;
// A job of so many steps will not finish while a test looks on.
inline constexpr int kEndless = 1000000;

inline Words arguments(const Path& output, const Path& model_folder = model(), int steps = kSteps) {
  return {"train",
          source_path("tests/faults/job.yaml"),
          "--model_name_or_path",
          model_folder,
          "--train_file",
          source_path("tests/fixtures/models/adamw/train.jsonl"),
          "--max_steps",
          std::to_string(steps),
          "--output_dir",
          output};
}

inline Words one_rank(const Words& words) { return Words{program()} + words; }
inline Words two_ranks(const Words& words) { return mpirun(2) + one_rank(words); }

// The rows of metrics.jsonl, less what a clock or an allocator decides.
inline std::vector<std::string> rows_in(const Path& output) {
  std::vector<std::string> rows;
  if (!std::filesystem::exists(output / "metrics.jsonl")) return rows;
  std::istringstream lines(read_file(output / "metrics.jsonl"));
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    rows.push_back(line.substr(0, line.find("\"tokens_per_s")));
  }
  return rows;
}

inline std::string adapter_in(const Path& output) {
  return read_file(output / "adapter/adapter_model.safetensors");
}

class Accident : public testing::Test {
 protected:
  void SetUp() override { ::setenv("SHARDTUNE_CACHE", (folder_ / "cache").c_str(), 1); }

  Words endless_arguments() const { return arguments(output_, model(), kEndless); }

  void wait_for_step(Process& job, size_t step) const {
    ASSERT_TRUE(eventually([&] { return rows_in(output_).size() >= step || job.has_ended(); }));
  }

  TemporaryFolder folder_;
  Path output_ = folder_ / "output";
  Path checkpoints_ = output_ / "checkpoints";
};

}  // namespace shardtune::test
