#pragma once
// Porter's stemmer, with NLTK's amendments. Snowball's versions give other stems, and so other
// ROUGE scores.

#include <string>

namespace shardtune::metrics {

// `word` has three or more lower-case ASCII letters or digits.
std::string porter_stem(std::string word);

}  // namespace shardtune::metrics
