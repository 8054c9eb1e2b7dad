#include "export/serving.h"

#include <algorithm>

namespace shardtune {

std::optional<ChatTemplate> served_template(const Setup& setup) {
  const data::Settings& data = setup.options.data;
  std::optional<ChatTemplate> chat = find_chat_template(setup.tokenizer_folder, data.chat_template);
  if (!chat || data.chat_template_kwargs.empty()) return chat;
  return with_default_variables(*chat, data.chat_template_kwargs);
}

std::vector<int32_t> end_ids(const Setup& setup, const std::optional<ChatTemplate>& chat) {
  const ModelFacts& facts = setup.model.facts();
  std::vector<int32_t> ids = facts.eos_ids;
  if (facts.source != Source::None || !Tokenizer::exists_in(setup.tokenizer_folder)) return ids;

  const auto add = [&](std::optional<int32_t> id) {
    if (id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  };
  const data::Settings& data = setup.options.data;
  const Tokenizer tokenizer = Tokenizer::open(setup.tokenizer_folder);
  add(tokenizer.eos_id());
  // Not for a template that the base merely has.
  if (chat && (!data.chat_template.empty() || setup.tokenizer_folder != setup.folder))
    add(ChatFormat(*chat, tokenizer, data.template_date).end_of_turn_id());
  return ids;
}

}  // namespace shardtune
