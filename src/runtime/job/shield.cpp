#include "runtime/job/shield.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "core/log.h"
#include "parallel/environment.h"
#include "runtime/job/exit_status.h"

namespace shardtune {
namespace {

constexpr const char* kShieldedVariable = "SHARDTUNE_SHIELDED";

// Open MPI 4 and 5 each read one of the two settings.
void shield_daemons() {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  if (program.find(' ') != std::string::npos)
    return log::warn("mpirun cannot shield other nodes with {}, whose path has a space", program);
  for (const auto& [variable, usual] : {std::pair{"OMPI_MCA_orte_launch_agent", "orted"},
                                        {"PRTE_MCA_prte_launch_agent", "prted"}}) {
    const std::string given = environment_text(variable);
    const std::string agent = program + " --shield " + (given.empty() ? usual : given);
    ::setenv(variable, agent.c_str(), /*overwrite=*/1);
  }
}

}  // namespace

int become_shielded(std::vector<std::string> command) {
  if (!environment_number(kShieldedVariable)) shield_daemons();
  ::setenv(kShieldedVariable, "1", /*overwrite=*/1);

  // To ignore it would not do, since mpirun sets a handler. It clears the mask only for its ranks.
  sigset_t blocked{};
  ::sigaddset(&blocked, SIGTERM);
  ::sigprocmask(SIG_BLOCK, &blocked, nullptr);

  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  ::execvp(words.front(), words.data());
  log::error("cannot start {}: {}", command.front(), std::strerror(errno));
  return kExitRefused;
}

void warn_if_mpirun_is_exposed() {
  if (!environment_number("SLURM_JOB_ID") || !environment_number("OMPI_COMM_WORLD_SIZE") ||
      environment_number(kShieldedVariable))
    return;
  log::warn(
      "if Slurm preempts or cancels this job, mpirun kills it before it can save; start it with "
      "srun, a template of launch/slurm, or `exec launch/mpirun.sh`");
}

}  // namespace shardtune
