#pragma once
// How long a plan's programs take on a card: each node's arithmetic and traffic, at the shares of
// the card's peaks that our kernels reach on an H200.

#include "plan/cards.h"
#include "plan/plan.h"

namespace shardtune {

// Of one run of a program.
struct RunTime {
  double compute_seconds = 0;
  // Each sharded unit is gathered while the one before it computes, at a link's nominal speed.
  double waiting_seconds = 0;
  int64_t gathered_bytes = 0;
  int64_t expert_bytes = 0;  // among those, though a token uses few of them

  double seconds() const { return compute_seconds + waiting_seconds; }
};

double link_bytes_per_s(const Plan& plan, const Card& card);
// `sizes.longest` is the length of the sequence that a token is in, on average.
RunTime time_to_run(const Plan& plan, std::string_view program, const Bucket& sizes,
                    const Card& card);
// The same for one step of decoding, which is bound by reading the weights and the cache.
RunTime time_to_decode(const Plan& plan, std::string_view program, const Bucket& sizes,
                       const Card& card);
// What a step takes beside its micro-batches.
double seconds_to_update(const Plan& plan, const Card& card);

}  // namespace shardtune
