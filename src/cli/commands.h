#pragma once
// The program's commands. Each is one function in a file of its own, and one row in commands.cpp.
// It prints its result on standard output, throws to fail, and returns the exit status.

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

#include "options/usage.h"
#include "runtime/job/job.h"

namespace shardtune::cli {

// What a word that is not a flag means.
enum class Arguments : uint8_t { YamlFile, Folders };

struct Command {
  Usage usage;
  std::string_view summary;
  std::string_view example;
  // One that takes the job runs on every rank, and any other on rank 0 alone.
  std::variant<int (*)(const Options&), int (*)(const Options&, Job&)> run;
  Arguments arguments = Arguments::YamlFile;
  OnStop on_stop = OnStop::Die;

  std::string_view name() const { return usage.command; }
};

std::span<const Command> commands();

int run_train(const Options& options, Job& job);
int run_plan(const Options& options);
int run_prepare(const Options& options);
int run_preview(const Options& options);
int run_eval(const Options& options, Job& job);
int run_predict(const Options& options, Job& job);
int run_chat(const Options& options, Job& job);
int run_export(const Options& options);
int run_merge(const Options& options);
int run_bench(const Options& options, Job& job);
int run_status(const Options& options);
int run_report(const Options& options);
int run_doctor(const Options& options, Job& job);

}  // namespace shardtune::cli
