#pragma once
// Where English sentences end. The rules stand in for NLTK's Punkt, which is a trained model.

#include <string>
#include <string_view>
#include <vector>

namespace shardtune::metrics {

// Of valid UTF-8. A line break always ends one.
std::vector<std::string> split_sentences(std::string_view text);

}  // namespace shardtune::metrics
