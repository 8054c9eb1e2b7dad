#include "data/encoding/prompt.h"

#include <algorithm>

#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/encoding/padding.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

constexpr Omission::Kind kEmptyPrompt = {
    "an empty or missing prompt or question, and such a row is used all the same",
    "Fill it in, or name the right column with dataset_text_field"};

// The prompts of Stanford's Alpaca, which models trained in this format expect word for word.
std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately "
      "completes the request.\n\n### Instruction:\n{}\n\n{}### Response:\n",
      input.empty() ? "" : ", paired with an input that provides further context", instruction,
      input.empty() ? "" : fmt::format("### Input:\n{}\n\n", input));
}

// Alpaca's earlier exchanges: pairs of a question and its answer.
std::vector<Message> history_of(const Row& row) {
  std::vector<Message> turns;
  const Cell* pairs = row.filled({"history"});
  if (pairs == nullptr || !is_list(*pairs)) return turns;
  pairs->is_used = true;
  for (const Cell& pair : json_elements(pairs->text)) {
    const std::vector<Cell> texts = json_elements(json_of(pair));
    if (texts.size() != 2 || std::ranges::any_of(texts, holds_turns))
      refuse("`history` must hold pairs of a question and its answer, both as text");
    turns.push_back(make_message("user", text_within(*pairs, texts[0].text)));
    turns.push_back(make_message("assistant", text_within(*pairs, texts[1].text)));
  }
  return turns;
}

}  // namespace

Prompt read_prompt(const Context& context, const Row& row, const Cell& cell, PromptFormat usual) {
  if (holds_turns(cell) && column_key(cell.name) != "text") {
    return {.format = PromptFormat::Chat, .turns = messages_of(cell)};
  }
  const bool is_alpaca = column_key(cell.name) == "instruction";
  const std::string& question = text_of(cell);
  std::string input = is_alpaca ? optional_text(row, {"input"}) : "";
  if (trim(input).empty()) input.clear();
  const std::string request = input.empty() ? question : question + "\n\n" + input;

  if (is_alpaca) usual = context.chat_template() ? PromptFormat::Chat : PromptFormat::Alpaca;
  const PromptFormat chosen = context.settings().prompt_format;
  Prompt prompt{.format = chosen == PromptFormat::Auto ? usual : chosen,
                .was_padded = cell.was_padded,
                .is_blank = trim(request).empty()};
  if (is_alpaca) prompt.turns = history_of(row);
  if (prompt.format == PromptFormat::Chat) {
    prompt.turns.push_back(make_message("user", request));
    return prompt;
  }
  if (!prompt.turns.empty())
    refuse("`history` needs a chat template and prompt_format chat or auto");
  // A prompt that was rendered elsewhere holds its system text already. One word may be chance.
  const std::string system = optional_text(row, {"system"});
  const bool is_held =
      !is_alpaca && contains(question, contains(system, " ") ? system : system + "\n");
  if (!system.empty() && !is_held) prompt.text = system + "\n\n";
  if (prompt.format == PromptFormat::Alpaca) {
    prompt.text += alpaca_prompt(question, input);
  } else {
    prompt.text += is_alpaca ? request + "\n\n" : request;
  }
  return prompt;
}

bool lacks_a_question(const std::vector<Message>& turns) {
  const auto is_blank = [](const Message& turn) { return turn.role == "user" && turn.is_blank; };
  return std::ranges::count(turns, "user", &Message::role) == 0 ||
         std::ranges::any_of(turns, is_blank);
}

void note_empty_prompt(Encoded& result) { result.omissions.push_back({&kEmptyPrompt}); }

}  // namespace shardtune::data
