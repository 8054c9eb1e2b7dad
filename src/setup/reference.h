#pragma once
// Which adapter, on the run's own base, is the reference model.

#include "setup/setup.h"

namespace shardtune {

// Beside a run's adapter/, if that took the place of its reference.
inline constexpr const char* kReferenceFolder = "reference";

// Null for the bare base. Collective, given a job.
std::shared_ptr<const LoadedAdapter> find_reference(const Setup& setup, const Needs& needs,
                                                    Job* job);

// The same whichever kind of file the tensors came from, and so in whichever order.
uint64_t reference_fingerprint(const PeftAdapter* reference);

// Refuses or warns of a ref_adapter that the objective's other keys leave with nothing to do.
void check_reference_is_used(const Setup& setup);

}  // namespace shardtune
