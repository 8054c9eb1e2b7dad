#pragma once
// How long a plan's programs take on a card: each node's arithmetic and traffic, at the shares of
// the card's peaks that our kernels reach on an H200.

#include "plan/cards.h"
#include "plan/plan.h"

namespace shardtune {

// `sizes.longest` is the length of the sequence that a token is in, on average.
double seconds_to_run(const Plan& plan, std::string_view program, const Bucket& sizes,
                      const Card& card);
// The same for one step of decoding, which is bound by reading the weights and the cache.
double seconds_to_decode(const Plan& plan, std::string_view program, const Bucket& sizes,
                         const Card& card);
// What a step takes beside its micro-batches.
double seconds_to_update(const Plan& plan, const Card& card);

}  // namespace shardtune
