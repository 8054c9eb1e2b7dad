#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

namespace shardtune::test {
namespace {

// Empty once the process has gone.
std::string process_file(int pid, const char* name) {
  try {
    return read_file(fmt::format("/proc/{}/{}", pid, name));
  } catch (const InputError&) {
    return "";
  }
}

// Open MPI starts quickly when it looks for no fabric, and whatever it leaves behind when it is
// killed lies in `scratch`.
Words mpi_settings(const Path& scratch) {
  return {"OMPI_ALLOW_RUN_AS_ROOT=1",
          "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
          "OMPI_MCA_rmaps_base_oversubscribe=1",
          "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
          "OMPI_MCA_pml=ob1",
          "OMPI_MCA_btl=self,vader",
          "OMPI_MCA_btl_vader_single_copy_mechanism=none",
          "OMPI_MCA_btl_vader_backing_directory=" + scratch.string(),
          "OMPI_MCA_orte_tmpdir_base=" + scratch.string(),
          "OMP_NUM_THREADS=1"};
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words mpirun(int ranks) { return {"mpirun", "--bind-to", "none", "-np", std::to_string(ranks)}; }

bool eventually(const std::function<bool()>& condition, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

Process::Process(const Words& command) {
  Words words = Words{"env"} + mpi_settings(folder_.path()) + command;
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, folder_.write("stdout", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, 2, folder_.write("stderr", "").c_str(), O_WRONLY, 0);
  sigset_t every_signal;
  sigfillset(&every_signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &every_signal);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid_, "env", &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail("cannot start {}: {}", command.front(), std::strerror(error));
}

Process::~Process() {
  kill_all();
  ::waitpid(pid_, nullptr, 0);
}

std::vector<int> Process::members() const {
  std::vector<int> pids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const int pid = std::atoi(entry.path().filename().c_str());
    if (pid <= 0 || ::getsid(pid) != pid_) continue;
    const std::string status = process_file(pid, "status");
    const bool dead = status.find("(zombie)") != std::string::npos &&
                      status.find("Threads:\t1\n") != std::string::npos;
    if (!dead) pids.push_back(pid);
  }
  return pids;
}

bool Process::signal_rank(int rank, int signal) const {
  const std::string entry = fmt::format("OMPI_COMM_WORLD_RANK={}", rank) + '\0';
  for (const int pid : members()) {
    if (process_file(pid, "environ").find(entry) != std::string::npos)
      return ::kill(pid, signal) == 0;
  }
  return false;
}

void Process::signal_all(int signal) const {
  for (const int pid : members()) ::kill(pid, signal);
}

void Process::kill_all() {
  eventually([this] {
    const std::vector<int> pids = members();
    for (const int pid : pids) ::kill(pid, SIGKILL);
    return pids.empty();
  });
}

// The child is not reaped until the destructor, so no other process can take its id meanwhile.
bool Process::has_ended() {
  siginfo_t info{};
  if (::waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid == pid_) {
    status_ = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
  }
  return status_.has_value();
}

int Process::wait() {
  eventually([this] { return has_ended(); });
  return status_.value_or(-1);
}

int count_occurrences(std::string_view text, std::string_view piece) {
  int count = 0;
  for (size_t at = text.find(piece); at != std::string_view::npos; at = text.find(piece, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace shardtune::test
