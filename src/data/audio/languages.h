#pragma once
// The languages that Whisper has tokens for.

#include <string>
#include <string_view>

namespace shardtune::data {

// "de" for "de", "German", "de-AT" or "<|de|>". Empty for any other language.
std::string language_code(std::string_view language);

}  // namespace shardtune::data
