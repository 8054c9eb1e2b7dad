#pragma once
// An adapter's README.md, as the Hugging Face hub shows it.

#include <cstdint>
#include <string>

#include "io/peft/adapter.h"
#include "models/facts.h"
#include "train/report/history.h"

namespace shardtune::report {

// For the adapter as it was after `step` of `run`. Data files are named without their folders.
std::string model_card(const PeftAdapter& adapter, const History& run, int64_t step,
                       const ModelFacts& model = {});

}  // namespace shardtune::report
