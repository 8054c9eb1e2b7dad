#pragma once
// The program's commands. Each is one function in a file of its own, and one row in commands.cpp.
// It prints its result on standard output, throws to fail, and returns the exit status.

#include <cstdint>
#include <span>
#include <string_view>

#include "parallel/world.h"
#include "train/options.h"

namespace shardtune::cli {

// What a word that is not a flag means.
enum class Arguments : uint8_t { YamlFile, Folders };

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view example;
  int (*run)(const Options& options, const World& world) = nullptr;
  // The keys and the groups of keys that its help lists, separated by spaces.
  std::string_view keys;
  // Whether all ranks take part. Otherwise rank 0 runs it alone, with a world of one.
  bool distributed = false;
  Arguments arguments = Arguments::YamlFile;
};

std::span<const Command> commands();

int run_train(const Options& options, const World& world);
int run_plan(const Options& options, const World& world);
int run_prepare(const Options& options, const World& world);
int run_preview(const Options& options, const World& world);
int run_eval(const Options& options, const World& world);
int run_predict(const Options& options, const World& world);
int run_export(const Options& options, const World& world);
int run_merge(const Options& options, const World& world);
int run_bench(const Options& options, const World& world);
int run_status(const Options& options, const World& world);
int run_report(const Options& options, const World& world);
int run_doctor(const Options& options, const World& world);

}  // namespace shardtune::cli
