#include "runtime/job/control/signals.h"

#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

#include "runtime/job/control/activity.h"

namespace shardtune::control {
namespace {

struct Signal {
  int number;
  std::string_view name;
};

constexpr auto kStopSignals = std::to_array<Signal>({
    {SIGTERM, "SIGTERM"},
    {SIGINT, "SIGINT"},
    {SIGHUP, "SIGHUP"},    // the terminal has closed
    {SIGUSR1, "SIGUSR1"},  // schedulers warn with these three
    {SIGUSR2, "SIGUSR2"},
    {SIGXCPU, "SIGXCPU"},
});

// `timeout`, and other programs that pass a signal on, deliver one Ctrl-C twice.
constexpr double kEchoSeconds = 0.25;
// How long a thread that has lost its file waits for the job to end, before it dies by SIGBUS.
constexpr unsigned kReportSeconds = 30;

// Handlers write these.
std::atomic<int> last_stop_signal = 0;
std::atomic<double> interrupted_at = 0;
std::atomic<uintptr_t> lost_address = 0;
static_assert(std::atomic<double>::is_always_lock_free);

void die_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void note_stop(int signal, siginfo_t* /*info*/, void* /*context*/) {
  last_stop_signal = signal;
  if (signal != SIGINT) return;
  if (interrupted_at == 0) interrupted_at = steady_seconds();
  if (steady_seconds() - interrupted_at > kEchoSeconds) die_by(signal);
}

void note_lost_page(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR) {
    lost_address = reinterpret_cast<uintptr_t>(info->si_addr);
    ::sleep(kReportSeconds);
  }
  die_by(signal);
}

// For the calling thread, and those that it starts. Returns the mask that it had.
sigset_t mask_stop_signals(int how) {
  sigset_t signals;
  sigset_t before;
  ::sigemptyset(&signals);
  for (const Signal& signal : kStopSignals) ::sigaddset(&signals, signal.number);
  ::pthread_sigmask(how, &signals, &before);
  return before;
}

bool is_ignored(int signal) {
  struct sigaction action {};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

SignalActions::~SignalActions() {
  for (const auto& [signal, action] : before_) ::sigaction(signal, &action, nullptr);
}

void SignalActions::ignore(int signal) {
  struct sigaction action {};
  action.sa_handler = SIG_IGN;
  set(signal, action);
}

void SignalActions::handle(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  set(signal, action);
}

void SignalActions::set(int signal, const struct sigaction& action) {
  struct sigaction before {};
  if (::sigaction(signal, &action, &before) == 0) before_.emplace_back(signal, before);
}

SignalListener::SignalListener() : mask_before_(mask_stop_signals(SIG_BLOCK)) {
  // A program that links us may have started OpenMP's threads, which would not have the mask.
  omp_pause_resource_all(omp_pause_soft);
}

void SignalListener::start() {
  thread_ = std::thread([done = done_.get_future()] {
    mask_stop_signals(SIG_UNBLOCK);
    done.wait();
  });
}

SignalListener::~SignalListener() {
  done_.set_value();
  if (thread_.joinable()) thread_.join();
  ::pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
}

StopSignals::StopSignals() {
  last_stop_signal = 0;
  interrupted_at = 0;
  for (const Signal& signal : kStopSignals) {
    const bool under_nohup = signal.number == SIGHUP && is_ignored(SIGHUP);
    if (!under_nohup) actions_.handle(signal.number, note_stop);
  }
  // Ctrl-C ends the `tee` that reads our log too, and the save must outlive it.
  actions_.ignore(SIGPIPE);
  listener_.start();
}

std::string_view StopSignals::received() {
  for (const Signal& signal : kStopSignals) {
    if (signal.number == last_stop_signal) return signal.name;
  }
  return {};
}

void Interrupts::catch_them() { actions_.handle(SIGINT, note_stop); }

bool Interrupts::take() { return interrupted_at.exchange(0) != 0; }

void defer_stop_signals() { mask_stop_signals(SIG_BLOCK); }

StorageFaults::StorageFaults() {
  actions_.ignore(SIGXFSZ);
  actions_.handle(SIGBUS, note_lost_page);
}

std::optional<Path> StorageFaults::lost_file() {
  const uintptr_t address = lost_address;
  if (address == 0) return std::nullopt;
  // Each line is "begin-end permissions offset device inode path".
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end;
    const size_t path = line.find('/');
    if (begin <= address && address < end && path != std::string::npos) return line.substr(path);
  }
  return "a mapped file";
}

}  // namespace shardtune::control
