#pragma once
// Running programs from a test, alone or under mpirun.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"

namespace shardtune::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

// The words that start a command as `ranks` processes on this machine.
Words mpirun(int ranks);

// Polls `condition` until it holds, and returns whether it did. The limit is far above any need,
// so that a busy machine fails no test.
bool eventually(const std::function<bool()>& condition, double seconds = 120);

// A command in a session of its own, which is killed whole with this object. Words such as
// "NAME=value" may lead the command.
class Process {
 public:
  explicit Process(const Words& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  int pid() const { return pid_; }
  // Sends a signal to the process that runs an MPI rank. Returns whether there is one.
  bool signal_rank(int rank, int signal) const;
  void signal_all(int signal) const;
  // Sends SIGKILL to every process of the session, and waits until all are gone.
  void kill_all();

  bool has_ended();
  // The exit status, 128 plus the signal that killed it, or -1 if it does not end.
  int wait();

  // What it has printed so far.
  std::string output() const { return read_file(folder_ / "stdout"); }
  std::string errors() const { return read_file(folder_ / "stderr"); }

 private:
  std::vector<int> members() const;

  TemporaryFolder folder_;
  int pid_ = 0;
  std::optional<int> status_;
};

int count_occurrences(std::string_view text, std::string_view piece);

}  // namespace shardtune::test
