#pragma once
// ROUGE, as the package rouge-score gives it.

#include <string_view>

#include "objectives/metrics/metrics.h"

namespace shardtune::metrics {

// One pair's F-measures; report their means over pairs. "rouge_1", "rouge_2", "rouge_l" and
// "rouge_lsum" compare words as they are, and the same with "stemmed_" before them compare stems.
Metrics rouge(std::string_view reference, std::string_view prediction);

}  // namespace shardtune::metrics
