#include "infer/chat.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "cli/commands.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "objectives/preview.h"
#include "runtime/job/control/signals.h"

namespace shardtune::cli {
namespace {

using control::Interrupts;

constexpr int64_t kUsualContext = 4096;
constexpr std::string_view kNewConversation = "/new";

// Lines of standard input. A person may take longer than hang_timeout, so it reports progress.
class Lines {
 public:
  explicit Lines(Job& job) : job_(job) {}

  // Nothing at the end of the input, or after Ctrl-C.
  std::optional<std::string> next() {
    while (!contains(unread_, "\n") && !has_ended_) {
      if (Interrupts::take()) return std::nullopt;
      job_.progress();
      read_some();
    }
    if (unread_.empty()) return std::nullopt;
    std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }

 private:
  void read_some() {
    constexpr int kPatienceMs = 50;
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    if (::poll(&input, 1, kPatienceMs) <= 0) return;
    std::array<char, 4096> bytes{};
    const ssize_t count = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    if (count < 0) fail("cannot read standard input: {}", std::strerror(errno));
    unread_.append(bytes.data(), count);
    has_ended_ = count == 0;
  }

  Job& job_;
  std::string unread_;
  bool has_ended_ = false;
};

// A run's max_length, in its YAML file or its adapter, is for training's examples.
Setup set_up_chat(const Options& options, Job& job) {
  const Setup setup = set_up(
      options,
      {.use = Use::Prediction, .tokenizer = true, .weights = true, .generation_config = true},
      &job);
  Options changed = setup.options;
  const int64_t limit = setup.model.facts().max_positions;
  if (!options.flags.contains("max_length"))
    changed.data.max_length = limit > 0 ? std::min(limit, kUsualContext) : kUsualContext;
  return setup.with(changed);
}

void print_now(std::string_view text) {
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) fail("cannot write to standard output");
}

void print_event(const char* name, const Json& value) {
  print_now(Json({{name, value}}).dump() + "\n");
}

std::string message_in_json(const std::string& line) {
  const std::optional<std::string> message =
      line.starts_with('"') ? Json::parse(line, "standard input").as<std::string>() : std::nullopt;
  if (!message) refuse("with json, each line of standard input must be a JSON string, in quotes");
  return *message;
}

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t") == kNowhere; }

// Empty at the end of the chat.
std::string next_message(Lines& lines, Chat& chat, bool is_interactive, bool as_json) {
  for (;;) {
    if (is_interactive) fmt::print(stderr, "\n> ");
    const std::optional<std::string> line = lines.next();
    if (!line) return "";
    if (is_blank(*line)) continue;
    std::string message = as_json ? message_in_json(*line) : *line;
    if (message.empty()) refuse("a message may not be empty");
    if (message != kNewConversation) return message;
    chat.restart();
  }
}

void answer(Chat& chat, Runner& runner, const std::string& message) {
  const World& world = runner.world();
  const bool as_json = runner.setup().options.command.json;
  const bool is_on_terminal = ::isatty(STDOUT_FILENO) != 0;
  std::string whole;
  const auto show = [&](std::string_view piece) {
    if (piece.empty()) return;
    whole += piece;
    if (as_json) return print_event("text", piece);
    print_now(is_on_terminal ? Printer::printable(piece) : piece);
  };
  chat.reply(runner, message, show, [&] { return world.max(Interrupts::take() ? 1 : 0) > 0; });
  if (!world.is_root()) return;
  if (as_json) {
    print_event("answer", whole);
  } else {
    print_now("\n");
  }
  if (!chat.shortfall().empty()) log::warn("the answer was cut short: {}", chat.shortfall());
}

}  // namespace

int run_chat(const Options& options, Job& job) {
  Interrupts interrupts;
  const World& world = job.world();
  const Setup setup = set_up_chat(options, job);
  Chat chat(setup);
  Runner runner(job, setup, {.widen = with_chat});
  job.enter("chatting");

  const bool is_interactive = world.size() == 1 && ::isatty(STDIN_FILENO) != 0;
  if (is_interactive) {
    interrupts.catch_them();
    fmt::print(stderr, "\nCtrl-C stops an answer, {} starts again, and Ctrl-D ends the chat.\n",
               kNewConversation);
  }
  Lines lines(job);
  const bool as_json = options.command.json;
  if (as_json && world.is_root()) print_event("ready", true);
  const auto read = [&] { return next_message(lines, chat, is_interactive, as_json); };
  for (std::string message; !(message = job.on_root(read)).empty();) {
    try {
      answer(chat, runner, message);
    } catch (const InputError& error) {
      if (!is_interactive) throw;
      log::error("{}", error.what());
    }
  }
  if (is_interactive) fmt::print(stderr, "\n");
  return kExitDone;
}

}  // namespace shardtune::cli
