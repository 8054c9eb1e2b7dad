#include "setup/added_tokens.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "setup/own_tokenizer.h"
#include "text/tokenizer.h"

namespace shardtune {

void add_missing_markers(const Path& tokenizer_folder, const Needs& needs, Options& options) {
  std::vector<std::string>& tokens = options.model.added_tokens;
  std::vector<std::string> markers = missing_markers(tokenizer_folder, options.data.chat_template);
  // A run goes on as it began.
  const auto* earlier = needs.run && needs.run->is_resumed ? &needs.run->added_tokens : nullptr;
  std::erase_if(markers, [&](const std::string& marker) {
    return std::ranges::count(tokens, marker) > 0 ||
           (earlier != nullptr && std::ranges::count(*earlier, marker) == 0);
  });
  if (markers.empty()) return;

  // These may have no room for trained rows, or have learned the markers as text.
  const AdapterSettings& adapter = options.adapter;
  if (!adapter.adapter_name_or_path.empty() || !adapter.modules_to_save.empty() ||
      contains(join(adapter.lora_target_modules), "lm_head")) {
    log::warn(
        "the tokenizer lacks {}, which chat_template writes, so they are plain text; "
        "added_tokens would make them tokens",
        join(markers));
    return;
  }
  log::info("adding the tokens {}, which chat_template writes", join(markers));
  tokens.insert(tokens.end(), markers.begin(), markers.end());
}

std::vector<int32_t> ids_of_added_tokens(const Path* tokenizer_folder, const Options& options) {
  std::vector<int32_t> ids;
  if (options.model.added_tokens.empty()) return ids;
  const auto tokenizer = tokenizer_folder != nullptr
                             ? std::optional(Tokenizer::open(*tokenizer_folder))
                             : std::nullopt;
  for (const std::string& token : options.model.added_tokens)
    ids.push_back(tokenizer ? tokenizer->find(token).value() : static_cast<int32_t>(ids.size()));
  return ids;
}

void train_rows_of(const std::vector<int32_t>& ids, LoraConfig& config) {
  if (ids.empty()) return;
  const std::set<int32_t> own = config.trained_tokens();
  if (own.empty()) {
    config.trainable_token_indices[kEveryTokenTable] = ids;
  } else if (!std::ranges::all_of(ids, [&](int32_t id) { return own.contains(id); })) {
    refuse(
        "added_tokens: the adapter has added tokens of its own and can take no more; `merge` "
        "it, and train on the result");
  }
}

}  // namespace shardtune
