#pragma once
// Short measurements of a job's devices and links. All are collective, and report the slowest rank.

#include <cstdint>

#include "backend/backend.h"
#include "parallel/communicator.h"
#include "parallel/world.h"

namespace shardtune {

// The bytes that reach each member in a second, as a ring would carry them.
struct LinkSpeed {
  double gather_bytes_per_s = 0;
  double sum_bytes_per_s = 0;
};

// Throws if the collectives deliver wrong data.
LinkSpeed measure_links(const World& world, Members members, Backend& backend);

// The same for the exchanges within teams of that size.
double measure_exchange_bytes_per_s(const World& world, int team_size, Backend& backend);

// Of a large matrix product in the target's dtype.
double measure_flop_per_s(const World& world, Backend& backend);

// The gather speed at which fetching a block takes as long as the forward pass of the one before.
inline double bandwidth_to_hide_gathers(double bytes_per_weight, double flop_per_s,
                                        int64_t tokens_per_rank) {
  return bytes_per_weight * flop_per_s / (2 * static_cast<double>(tokens_per_rank));
}

}  // namespace shardtune
