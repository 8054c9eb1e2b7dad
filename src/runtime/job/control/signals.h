#pragma once
// The signals that a job takes in place of dying by them.

#include <csignal>
#include <future>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "core/files.h"

namespace shardtune::control {

// Sets what signals do, and puts the earlier actions back when it goes.
class SignalActions {
 public:
  SignalActions() = default;
  SignalActions(const SignalActions&) = delete;
  SignalActions& operator=(const SignalActions&) = delete;
  ~SignalActions();

  void ignore(int signal);
  void handle(int signal, void (*handler)(int, siginfo_t*, void*));
  void keep() { before_.clear(); }

 private:
  void set(int signal, const struct sigaction& action);

  std::vector<std::pair<int, struct sigaction>> before_;
};

// While it lives, the signals that ask for a stop go to a thread of its own, and not to the calling
// one or those that it starts. Threads that compute must never run a handler, because oneDNN's
// products point the stack at a heap buffer, which the kernel's signal frame would overrun.
class SignalListener {
 public:
  SignalListener();
  SignalListener(const SignalListener&) = delete;
  SignalListener& operator=(const SignalListener&) = delete;
  ~SignalListener();

  // Signals wait until then, so set their actions first.
  void start();

 private:
  sigset_t mask_before_{};
  std::promise<void> done_;
  std::thread thread_;
};

// While it lives, the signals that ask for a stop are noted, and a second Ctrl-C kills the process.
// Make it before any thread that computes.
class StopSignals {
 public:
  StopSignals();

  // Leaves the signals caught for the rest of the process's life.
  void keep_catching() { actions_.keep(); }

  // The name of the signal that came, or nothing.
  static std::string_view received();

 private:
  SignalActions actions_;
  SignalListener listener_;
};

// Lets a command take Ctrl-C as a wish to cut short what it is doing. As StopSignals, it must be
// made before any thread that computes.
class Interrupts {
 public:
  Interrupts() { listener_.start(); }

  // Until then, Ctrl-C ends the process. So does one that comes before the last was taken.
  void catch_them();
  // Whether one has come since the last call.
  static bool take();

 private:
  SignalActions actions_;
  SignalListener listener_;
};

// For a program whose job is all that it does. Outside the life of a StopSignals, a stop signal
// then waits, and so cannot change the status of a process that is on its way out.
void defer_stop_signals();

// While it lives, the two faults of storage that come as signals become errors. A write past
// `ulimit -f` fails, and a thread that reads a lost part of a mapped file waits to be reported.
class StorageFaults {
 public:
  StorageFaults();

  // The mapped file that a thread could not read, if there is one.
  static std::optional<Path> lost_file();

 private:
  SignalActions actions_;
};

}  // namespace shardtune::control
