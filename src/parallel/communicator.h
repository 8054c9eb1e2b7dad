#pragma once
// Collectives on a back end's memory: NCCL on GPUs, MPI on CPUs. Each is queued on the back end's
// current lane, can be captured, and must be called by every member in the same order.

#include <cstdint>
#include <memory>

#include "backend/backend.h"
#include "parallel/world.h"

namespace shardtune {

class Communicator {
 public:
  virtual ~Communicator() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;

  // whole becomes every member's part, in order.
  virtual void all_gather(const void* part, void* whole, int64_t part_bytes) = 0;
  // The reverse. Only `root` needs `whole`.
  virtual void scatter(const void* whole, void* part, int64_t part_bytes, int root) = 0;
  // Part i of `from` goes to member i, and part i of `to` comes from there. For teams alone, since
  // NCCL keeps buffers for each pair of ranks that does this.
  virtual void all_to_all(const void* from, void* to, int64_t part_bytes) = 0;
  // Sums in place. Every member gets the same bits, and so does a rerun.
  virtual void all_reduce(float* values, int64_t count) = 0;
};

enum class Members : uint8_t { Job, Node };

// Collective. With a single member it only copies.
std::unique_ptr<Communicator> make_communicator(const World& world, Members members,
                                                Backend& backend);

// Collective. The members are this rank's run of `size` ranks, which divides the job.
std::unique_ptr<Communicator> make_team_communicator(const World& world, int size,
                                                     Backend& backend);

// Plays rank 0 of `size` on one device, for timing alone: a collective takes as long as a link of
// that speed would, and moves no real data.
std::unique_ptr<Communicator> make_simulated_communicator(int size, double bytes_per_s,
                                                          Backend& backend);

}  // namespace shardtune
