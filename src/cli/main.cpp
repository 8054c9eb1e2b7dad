// The shardtune program: finds the command, reads its options and runs it as a job.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "core/error.h"
#include "core/text.h"
#include "options/help.h"
#include "options/parse.h"
#include "runtime/job/shield.h"

namespace shardtune::cli {
namespace {

using Words = std::span<const std::string>;

const Command* find_command(std::string_view name) {
  const auto found = std::ranges::find(commands(), name, &Command::name);
  return found == commands().end() ? nullptr : &*found;
}

std::string program_help() {
  std::string help =
      "shardtune fine-tunes quantized models with LoRA, on one device or under mpirun.\n\n"
      "usage: shardtune COMMAND [FILE.yaml] [--key value ...]\n\n";
  for (const Command& command : commands())
    help += fmt::format("  {:<9}{}\n", command.name(), command.summary);
  return help +
         "\n`shardtune COMMAND --help` lists a command's keys; --version prints the version.\n";
}

std::string command_help(const Command& command) {
  return fmt::format("usage: shardtune {} {} [--key value ...]\n\n{}\n\nexample: {}\n{}",
                     command.name(),
                     command.arguments == Arguments::Folders ? "OUTPUT_DIR" : "[FILE.yaml]",
                     command.summary, command.example, options_help(command.usage));
}

// The text that the arguments ask for in place of a command's work, if any.
std::string requested_text(Words words) {
  if (words.empty()) return "";
  if (words[0] == "--version") return "shardtune " SHARDTUNE_VERSION "\n";
  if (words[0] == "--cache-folder") return cache_folder().string() + "\n";
  if (words[0] == "--options-markdown") return options_markdown();
  const auto asks_for_help = [](const std::string& word) {
    return word == "--help" || word == "-h";
  };
  if (words[0] != "help" && std::ranges::none_of(words, asks_for_help)) return "";
  const Command* command = find_command(words[0] == "help" ? words.back() : words[0]);
  return command != nullptr ? command_help(*command) : program_help();
}

[[noreturn]] void refuse_command(Words words) {
  if (words.empty()) refuse("no command was given\n\n{}", program_help());
  std::vector<std::string> names;
  for (const Command& command : commands()) names.emplace_back(command.name());
  const std::optional<std::string> nearest = nearest_word(words[0], names);
  refuse("unknown command '{}'; {}", words[0],
         nearest ? "did you mean '" + *nearest + "'?" : "the commands are " + join(names));
}

Options read_options(const Command& command, Words words) {
  Problems problems;
  const CommandLine line = split_command_line(words, problems);
  const auto is_yaml = [](const std::string& word) {
    return std::filesystem::is_regular_file(word) && names_yaml_file(word);
  };
  if (command.arguments == Arguments::YamlFile || std::ranges::any_of(line.words, is_yaml)) {
    std::vector<Setting> settings = read_settings(words, problems);
    return options_for(command.usage, std::move(settings), problems);
  }
  Options options = options_for(command.usage, line.flags, problems);
  options.command.folders = line.words;
  if (!line.words.empty() && options.flags.contains("output_dir")) {
    options.command.folders.push_back(options.run.output_dir);
  }
  return options;
}

int run_command(const Command& command, const Options& options, Job& job) {
  job.set_hang_timeout(options.run.hang_timeout);
  job.require_same("command", command.name());
  job.require_same("options", all_options_text(options));
  int status = kExitDone;
  if (const auto* on_every_rank = std::get_if<1>(&command.run)) {
    status = (*on_every_rank)(options, job);
  } else {
    status = job.on_root([&] { return std::get<0>(command.run)(options); });
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write to standard output");
  return status;
}

// Else the next file or socket to be opened would be taken for the closed stream. One that is
// opened as a path can be neither read nor written.
void hold_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_PATH);
  }
}

int run(Words words) {
  hold_closed_streams();
  if (words.size() > 1 && words[0] == "--shield")
    return become_shielded({words.begin() + 1, words.end()});
  if (const std::string text = requested_text(words); !text.empty()) {
    std::fputs(text.c_str(), stdout);
    return kExitDone;
  }
  const Command* command = words.empty() ? nullptr : find_command(words[0]);
  return Job::run_as_program(command != nullptr ? command->on_stop : OnStop::Die, [&](Job& job) {
    if (command == nullptr) refuse_command(words);
    return run_command(*command, read_options(*command, words.subspan(1)), job);
  });
}

}  // namespace
}  // namespace shardtune::cli

int main(int argc, char** argv) {
  return shardtune::cli::run(std::vector<std::string>(argv + 1, argv + argc));
}
