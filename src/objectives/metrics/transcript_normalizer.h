#pragma once
// Whisper's two normalizers, after which published error rates compare transcripts. The texts are
// those of transformers, so there may be a space at either end.

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"

namespace shardtune::metrics {

class TranscriptNormalizer {
 public:
  // Reads the folder's normalizer.json, if it has one, and refuses a broken one.
  explicit TranscriptNormalizer(const Path& model_folder);

  // Lower case, without symbols, marks and whatever is in brackets.
  static std::string basic(std::string_view transcript);
  // Also without accents and fillers, with contractions and titles in full, numbers in digits, and
  // American spelling. Warns once if the folder has no spellings.
  std::string english(std::string_view transcript) const;

 private:
  Path spellings_file_;
  std::optional<std::map<std::string, std::string>> spellings_;
  mutable std::once_flag warned_;
};

}  // namespace shardtune::metrics
