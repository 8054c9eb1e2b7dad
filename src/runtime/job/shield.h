#pragma once
// Slurm ends a job with SIGTERM to its processes, and allows them half a minute. mpirun and its
// daemons answer that signal by killing the ranks, in Open MPI 5 within half a second and with no
// setting to change it. So the launch scripts keep it from them, and stop the ranks with SIGUSR1.

#include <string>
#include <vector>

namespace shardtune {

// `shardtune --shield mpirun ...`. Becomes the command, with SIGTERM blocked, and has Open MPI
// start its daemons on other nodes in the same way. It returns a status only if the command cannot
// start.
int become_shielded(std::vector<std::string> command);

// It is exposed if it runs under Slurm with no shield.
void warn_if_mpirun_is_exposed();

}  // namespace shardtune
