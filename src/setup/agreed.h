#pragma once

#include "runtime/job/job.h"

namespace shardtune {

// The result of `work`. Given a job it is collective, and rank 0 alone does the work.
auto agreed(Job* job, const auto& work) { return job != nullptr ? job->on_root(work) : work(); }

}  // namespace shardtune
