#pragma once
// Runs the real program as a user would, in an empty folder where `models` holds the tiny models.
//
// SHARDTUNE_TEST_PROGRAM names the program, if it is not beside this one. With
// SHARDTUNE_TEST_DEVICE=cuda it runs on a GPU, which all ranks share through NCCL.

#include <map>
#include <string>
#include <vector>

#include "core/json.h"
#include "io/peft/adapter.h"
#include "support/process.h"

namespace shardtune::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using Figures = std::vector<double>;

bool on_gpu();
// What two runs that do the same arithmetic may differ by: nothing on the CPU.
double exactly();
// For runs that differ only in the order of their sums.
inline constexpr double kReordered = 1e-4;

struct Result {
  int status = 0;
  std::string output;
  std::string errors;

  JsonObject json() const { return JsonObject::parse(output, "the output"); }
  double figure(std::string_view key) const { return json().get<double>(key); }
};

std::vector<JsonObject> lines_in(const std::string& text);

// A key of each line that was printed.
template <typename T>
std::vector<T> column_of(const Result& result, std::string_view key) {
  std::vector<T> column;
  for (const JsonObject& line : lines_in(result.output)) column.push_back(line.get<T>(key));
  return column;
}

// The largest difference between two adapters' tensors, relative to each tensor's largest element.
// Infinite if their names or shapes differ.
double distance(const PeftAdapter& a, const PeftAdapter& b);
double distance(const Figures& a, const Figures& b);

// Tokenized rows of these lengths, as JSON Lines.
std::string token_rows(const std::vector<int>& lengths, int seed = 0);

class Program : public testing::Test {
 protected:
  Program();

  // `line` is split at spaces.
  Words command(const std::string& line, int ranks = 1) const;
  Result run(const std::string& line, int ranks = 1) const;
  // Fails the test unless the command succeeds.
  Result succeed(const std::string& line, int ranks = 1) const;
  // The message of a command that must end with status 2.
  std::string refusal(const std::string& line, int ranks = 1) const;

  // Trains run.yaml into `name`: the tiny Llama on 11 uneven rows, with a row logged every step.
  Result train(const std::string& name, const std::string& flags = "", int ranks = 1) const;
  // Makes `to` what `from` would be, had the job been killed between two checkpoints.
  void interrupt(const std::string& from, int step, const std::string& to) const;
  // A Llama with these sizes, as config.json alone.
  void write_shape(const std::string& name, int layers, int hidden, int vocabulary) const;

  Path path(const std::string& name) const { return folder_ / name; }
  void write(const std::string& name, std::string_view text) const { folder_.write(name, text); }
  PeftAdapter adapter(const std::string& name) const {
    return read_adapter(path(name) / "adapter");
  }
  // A column of a run's metrics.jsonl, from the rows that have `marker`, or else the key itself.
  Figures logged(const std::string& name, const std::string& key,
                 const std::string& marker = "") const;
  Words files_in(const std::string& name) const;
  std::map<std::string, std::string> contents_of(const std::string& name) const;

 private:
  TemporaryFolder folder_;
};

}  // namespace shardtune::test
