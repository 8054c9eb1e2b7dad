#pragma once
// What the code that wraps MPI shares. Nothing outside this folder includes it.

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace shardtune {
class Communicator;
}

namespace shardtune::mpi {

// MPI counts in ints, so longer messages go in pieces.
inline constexpr int64_t kLongestMessage = int64_t{1} << 30;

// Throws unless `result` is MPI_SUCCESS.
void check(int result);

// MPI_Waitall, except that a long wait leaves the core to the ranks that are still working.
void wait(std::span<MPI_Request> requests);

// Collectives on host memory among `members`, which are ranks of the job.
std::unique_ptr<Communicator> make_communicator(std::vector<int> members, int own_index);

}  // namespace shardtune::mpi
