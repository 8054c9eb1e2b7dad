#pragma once
// Tokenized data on disk, under a key that covers everything it depends on.

#include <cstdint>
#include <functional>
#include <memory>

#include "data/request.h"
#include "data/store.h"

namespace shardtune::data {

// Maps the stored data for `key`, calling `build` first if there is none. Processes take turns
// where the file system has locks, and are safe without them. A cache that cannot be written is
// still read; what it lacks is built in the temporary folder and not kept. It is collective under
// the request's turns: one rank builds or checks the file, and those that see the same one trust
// it.
std::shared_ptr<const Store> open_or_build(const Request& request, uint64_t key,
                                           const std::function<Findings(StoreWriter&)>& build);

}  // namespace shardtune::data
