#include "core/child.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "core/error.h"

namespace shardtune {

// Unlike a pipe, a socket can be written with a time limit and without SIGPIPE.
Child::Child(std::vector<std::string> command) : name_(command.at(0)) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start {}: {}", name_, std::strerror(errno));
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const int error = ::posix_spawnp(&pid_, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  ::close(ends[1]);
  input_ = ends[0];
  if (error == 0) return;
  ::close(input_);
  fail("cannot start {}: {}", name_, std::strerror(error));
}

Child::~Child() {
  ::close(input_);
  if (pid_ == 0) return;
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Child::write(std::string_view text, std::chrono::seconds patience) {
  const timeval limit{.tv_sec = patience.count()};
  ::setsockopt(input_, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
  const ssize_t sent = ::send(input_, text.data(), text.size(), MSG_NOSIGNAL);
  if (sent == std::ssize(text)) return;
  // What came next would follow half a text.
  ::shutdown(input_, SHUT_WR);
  fail("{} has stopped reading", name_);
}

void Child::finish(std::chrono::seconds patience) {
  using namespace std::chrono_literals;
  ::shutdown(input_, SHUT_WR);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  int status = 0;
  while (::waitpid(pid_, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline)
      fail("{} did not end within {} s", name_, patience.count());
    std::this_thread::sleep_for(10ms);
  }
  pid_ = 0;
  if (status != 0) fail("{} has failed", name_);
}

}  // namespace shardtune
