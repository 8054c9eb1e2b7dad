#include "setup/added_tokens.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "setup/own_tokenizer.h"
#include "text/tokenizer.h"

namespace shardtune {

namespace {

// These may have no room for trained rows, or have learned the markers as text.
bool rules_out_rows(const AdapterSettings& adapter) {
  return !adapter.adapter_name_or_path.empty() || !adapter.modules_to_save.empty() ||
         contains(join(adapter.lora_target_modules), "lm_head");
}

bool can_hold(const Path& model_folder, int64_t tokens) {
  try {
    return Model(model_folder, nullptr, {.at_least = tokens}).facts().vocabulary >= tokens;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

std::vector<std::string> markers_to_add(const Path& model_folder, const Path& tokenizer_folder,
                                        const Needs& needs, const Options& options) {
  if (needs.use != Use::Training || options.model.adds_no_tokens()) return {};
  const std::vector<std::string>& tokens = options.model.added_tokens;
  std::vector<std::string> markers = missing_markers(tokenizer_folder, options.data.chat_template);
  // A run goes on as it began.
  const auto* earlier = needs.run && needs.run->is_resumed ? &needs.run->added_tokens : nullptr;
  std::erase_if(markers, [&](const std::string& marker) {
    return std::ranges::count(tokens, marker) > 0 ||
           (earlier != nullptr && std::ranges::count(*earlier, marker) == 0);
  });
  if (markers.empty()) return markers;
  if (!rules_out_rows(options.adapter) &&
      can_hold(model_folder, Tokenizer::open(tokenizer_folder).size() + std::ssize(markers)))
    return markers;
  log::warn(
      "the tokenizer lacks {}, which chat_template writes, so they are plain text; "
      "added_tokens lists those to add, or is none",
      join(markers));
  return {};
}

std::vector<int32_t> ids_of_added_tokens(const Path* tokenizer_folder, const Options& options) {
  std::vector<int32_t> ids;
  if (options.model.tokens_to_train().empty()) return ids;
  const auto tokenizer = tokenizer_folder != nullptr
                             ? std::optional(Tokenizer::open(*tokenizer_folder))
                             : std::nullopt;
  for (const std::string& token : options.model.added_tokens)
    ids.push_back(tokenizer ? tokenizer->find(token).value() : static_cast<int32_t>(ids.size()));
  return ids;
}

std::vector<std::string> unused_tokens(const Setup& setup) {
  const data::Dataset& rows = setup.data.train;
  std::map<int32_t, std::string> unseen;
  for (size_t at = 0; at < setup.added_ids.size() && !rows.empty(); ++at)
    unseen[setup.added_ids[at]] = setup.options.model.added_tokens[at];
  for (int64_t index = 0; index < rows.size() && !unseen.empty(); ++index) {
    const data::Example example = rows[index];
    for (const auto* ids : {&example.source, &example.ids, &example.labels}) {
      for (const int32_t id : *ids) unseen.erase(id);
    }
  }
  std::vector<std::string> tokens;
  tokens.reserve(unseen.size());
  for (const auto& [id, token] : unseen) tokens.push_back(token);
  return tokens;
}

void check_tokens_of_reference(const Setup& setup) {
  const std::set<int32_t> ids = setup.reference->config.trained_tokens();
  if (ids.empty() || !setup.reference->has_vocabulary()) return;
  const Tokenizer theirs =
      Tokenizer::open(tokenizer_folder_for(setup.folder, setup.reference.get()));
  const Tokenizer ours = Tokenizer::open(setup.tokenizer_folder);
  for (const int32_t id : ids) {
    if (theirs.token(id) == ours.token(id)) continue;
    refuse(
        "ref_adapter: its token {} is {}, and this run's is not; start from that adapter, or give "
        "its added_tokens in the same order",
        id, theirs.token(id));
  }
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
