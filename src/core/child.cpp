#include "core/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/math.h"
#include "core/text.h"

namespace shardtune {
namespace {

constexpr int kGlanceMilliseconds = 50;
constexpr size_t kLongestLineBytes = 16 * kMiB;
constexpr std::string_view kEndedWell = "ended with status 0";
constexpr std::string_view kBlanks = " \t\r\n";

void close_end(int& end) {
  if (end >= 0) ::close(std::exchange(end, -1));
}

auto deadline_after(Child::Seconds patience) {
  return [end = std::chrono::steady_clock::now() + patience] {
    return std::chrono::steady_clock::now() > end;
  };
}

void drop_leading_blanks(std::string& text) { text.erase(0, text.find_first_not_of(kBlanks)); }

std::string quoted_start(std::string_view text) {
  return fmt::format("{:?}", text.substr(0, std::min<size_t>(text.find('\n'), 80)));
}

}  // namespace

Child::Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
  reader = ends[0];
  writer = ends[1];
}

Child::Pipe::~Pipe() {
  close_end(reader);
  close_end(writer);
}

Child::Child(std::vector<std::string> command, Role role) : name_(command.at(0)) {
  const bool answers = role == Role::Answers;
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input_.reader, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, answers ? output_.writer : STDERR_FILENO, STDOUT_FILENO);
  if (answers) posix_spawn_file_actions_adddup2(&files, tether_.reader, tether_.reader);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // A user's program gets back the signals that a job blocks or ignores.
  sigset_t signals;
  ::sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(
      &attributes,
      POSIX_SPAWN_SETSID | (answers ? POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF : 0));
  const int error = ::posix_spawnp(&pid_, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail("cannot start {}: {}", name_, std::strerror(error));

  if (answers) {
    // The kernel tells a pipe's owner when its last writer closes, however we die. Here the owner
    // is the child's whole group, and it is told by SIGKILL.
    ::fcntl(tether_.reader, F_SETOWN, -pid_);
    ::fcntl(tether_.reader, F_SETSIG, SIGKILL);
    ::fcntl(tether_.reader, F_SETFL, O_ASYNC);
  }
  close_end(tether_.reader);
  close_end(output_.writer);
  ::fcntl(input_.writer, F_SETFL, O_NONBLOCK);
}

Child::~Child() {
  if (pid_ == 0) return;
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

// It stays a zombie, so that no other process can take its group's number before we kill that.
std::optional<std::string> Child::ending() const {
  siginfo_t info{};
  if (::waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
  if (info.si_pid == 0) return std::nullopt;
  if (info.si_code == CLD_EXITED) return fmt::format("ended with status {}", info.si_status);
  return fmt::format("been killed by signal {} ({})", info.si_status, ::strsignal(info.si_status));
}

void Child::exchange(std::string_view& unsent, std::string& printed, int milliseconds) {
  std::array<pollfd, 2> ends{{{.fd = unsent.empty() ? -1 : input_.writer, .events = POLLOUT},
                              {.fd = output_.reader, .events = POLLIN}}};
  if (::poll(ends.data(), ends.size(), milliseconds) <= 0) return;
  if (ends[0].revents != 0)
    unsent.remove_prefix(
        std::max<ssize_t>(0, ::write(input_.writer, unsent.data(), unsent.size())));
  if (ends[1].revents == 0) return;
  std::array<char, 64 * kKiB> news;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t count = ::read(output_.reader, news.data(), news.size());
  if (count == 0) close_end(output_.reader);
  printed.append(news.data(), std::max<ssize_t>(0, count));
  drop_leading_blanks(printed);
}

void Child::write(std::string_view text, Seconds patience) {
  const auto is_late = deadline_after(patience);
  std::string printed;
  while (!text.empty()) {
    if (input_.writer < 0 || ending() || is_late()) {
      close_end(input_.writer);  // What came next would follow half a text.
      fail("{} has stopped reading", name_);
    }
    exchange(text, printed, kGlanceMilliseconds);
  }
}

std::string Child::ask(std::string_view question, Seconds patience,
                       const std::function<void()>& while_waiting) {
  const auto is_late = deadline_after(patience);
  std::string printed;
  std::string_view nothing;
  exchange(nothing, printed, 0);
  if (!printed.empty()) fail("it printed {} without being asked", quoted_start(printed));

  while (!contains(printed, "\n")) {
    // Its last words are read before its end is reported.
    const std::optional<std::string> end = ending();
    const size_t known = printed.size();
    exchange(question, printed, end ? 0 : kGlanceMilliseconds);
    if (contains(printed, "\n")) break;
    if (end && printed.size() == known) fail("it has {} without an answer", *end);
    if (printed.size() > kLongestLineBytes)
      fail("it printed a line without end: {}", quoted_start(printed));
    if (is_late()) {
      throw Late(fmt::format("it did not {} within {:g} s",
                             !question.empty()  ? "read its input"
                             : !printed.empty() ? "end its line"
                                                : "answer, or did not flush its output,",
                             patience.count()));
    }
    while_waiting();
  }
  std::string line = printed.substr(0, printed.find('\n'));
  if (!question.empty()) fail("it printed {} before it had read its input", quoted_start(line));
  drop_leading_blanks(printed.erase(0, line.size()));
  if (!printed.empty())
    fail("it printed {} and then {}, not one line", quoted_start(line), quoted_start(printed));
  return line;
}

void Child::finish(Seconds patience) {
  using namespace std::chrono_literals;
  close_end(input_.writer);
  const auto is_late = deadline_after(patience);
  while (!ending()) {
    if (is_late()) fail("{} did not end within {:g} s", name_, patience.count());
    std::this_thread::sleep_for(10ms);
  }
  const bool has_failed = ending() != kEndedWell;
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
  if (has_failed) fail("{} has failed", name_);
}

}  // namespace shardtune
