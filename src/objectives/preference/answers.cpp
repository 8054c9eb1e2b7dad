#include "objectives/preference/answers.h"

#include <algorithm>
#include <span>

#include "core/text.h"
#include "core/utf8.h"
#include "data/encoding/columns.h"
#include "data/encoding/padding.h"
#include "data/encoding/prompt.h"

namespace shardtune::objectives {

using namespace data;

namespace {

using Ids = std::vector<int32_t>;
using Turns = std::vector<Message>;

const Names kChosen = {"chosen", "chosen_response"};
const Names kRejected = {"rejected", "rejected_response"};
const Names kChosenIds = {"chosen_ids", "chosen_input_ids"};
const Names kRejectedIds = {"rejected_ids", "rejected_input_ids"};
const Names kConversation = {"messages", "conversations"};
const Names kVerdict = {"label", "kto_tag"};

template <typename List, typename Same = std::ranges::equal_to>
int64_t shared_length(const List& a, const List& b, Same same = {}) {
  return std::ranges::mismatch(a, b, same).in1 - a.begin();
}

int64_t shared_turns(const Turns& a, const Turns& b) {
  return shared_length(a, b, [](const Message& x, const Message& y) { return x.json == y.json; });
}

constexpr Omission::Kind kOtherTurns = {
    "an answer with turns that are not the assistant's, which are scored with it as in TRL",
    "To score only what the model writes, move all but the last turn to the prompt"};

Turns turns_of(const Cell& cell) {
  if (!holds_turns(cell)) return {make_message("assistant", text_of(cell))};
  if (cell.kind != Cell::Kind::Object) return messages_of(cell);
  return {lone_message_of(cell)};
}

const Cell& require_side(const Row& row, const Names& names) {
  if (const Cell* cell = row.filled(names)) return *cell;
  refuse(
      "it has no `{}`, or that is null; a pair has `chosen` and `rejected`, and its columns are {}",
      names[0], row.column_names());
}

// Turns a row's prompt and answers into tokens.
class Reader {
 public:
  Reader(const Context& context, const Row& row, Encoded& result)
      : context_(context), row_(row), result_(result) {}

  std::vector<Answered> tokenized(const std::vector<const Cell*>& answers) const {
    const Cell* given = row_.filled({"prompt_ids"});
    const Ids prompt = given != nullptr ? integers_of(*given) : Ids();
    std::vector<Answered> all;
    for (const Cell* answer : answers) {
      Ids& ids = all.emplace_back(Answered{prompt, std::ssize(prompt)}).ids;
      std::ranges::copy(integers_of(*answer), std::back_inserter(ids));
    }
    if (given == nullptr && all.size() == 2)
      all[0].prompt_tokens = all[1].prompt_tokens = shared_length(all[0].ids, all[1].ids);
    // A single shared token is the start token, or chance.
    for (Answered& answer : all) answer.lacks_prompt = prompt.empty() && answer.prompt_tokens <= 1;
    return all;
  }

  std::vector<Answered> pair(const Cell& chosen, const Cell& rejected) const {
    if (holds_turns(chosen) != holds_turns(rejected))
      refuse("one of `{}` and `{}` is text and the other is not", chosen.name, rejected.name);
    const Cell* prompt = prompt_cell();
    if (!holds_turns(chosen)) {
      if (prompt == &chosen || prompt == &rejected)
        throw SettingsError("dataset_text_field names an answer; name the prompt, or remove it");
      return prompt != nullptr ? after(*prompt, {&chosen, &rejected})
                               : split_texts(side_starting_alike(chosen, rejected),
                                             side_starting_alike(rejected, chosen));
    }
    const Turns first = turns_of(chosen);
    if (prompt != nullptr && !repeats(*prompt, first)) return after(*prompt, {&chosen, &rejected});
    if (prompt != nullptr && !holds_turns(*prompt)) {
      prompt->is_used = std::ranges::count(first, prompt->text, &Message::content) > 0;
    }
    return split_turns({first, turns_of(rejected)});
  }

  std::optional<Answered> completion() const {
    const Cell* prompt = prompt_cell();
    if (const Cell* answer = row_.filled(context_.layout().targets)) {
      if (prompt == nullptr)
        prompt = &require(row_, context_.layout().inputs, "dataset_text_field");
      return after(*prompt, {answer}).front();
    }
    const Cell* conversation = row_.filled(kConversation);
    if (conversation == nullptr) return std::nullopt;
    const Turns turns = messages_of(*conversation);
    if (!turns.back().is_answer()) refuse("the last turn of `{}` is no answer", conversation->name);
    return split_turns({turns}).front();
  }

 private:
  const Cell* prompt_cell() const {
    if (context_.settings().dataset_text_field.empty())
      return row_.filled(context_.layout().inputs);
    return &require(row_, context_.layout().inputs, "dataset_text_field");
  }

  // Whether an answer's turns begin with the prompt, as UltraFeedback's do.
  static bool repeats(const Cell& prompt, const Turns& turns) {
    if (turns.front().is_answer()) return false;
    return !holds_turns(prompt) || shared_turns(messages_of(prompt), turns) > 0;
  }

  std::vector<Answered> after(const Cell& cell, const std::vector<const Cell*>& answers) const {
    const PromptFormat usual =
        holds_turns(*answers[0]) ? PromptFormat::Chat : usual_format_of(context_, cell);
    const Prompt prompt = holds_turns(cell)
                              ? Prompt{.format = PromptFormat::Chat, .turns = messages_of(cell)}
                              : read_prompt(context_, row_, cell, usual);
    std::vector<Answered> all;
    for (const Cell* answer : answers) {
      all.push_back(prompt.format == PromptFormat::Chat
                        ? from_turns(prompt.turns, turns_of(*answer))
                        : from_text(prompt.text, text_kept_apart(prompt, *answer, result_)));
      all.back().lacks_prompt |= prompt.is_blank;
    }
    result_.format = prompt.format;
    return all;
  }

  // The prompt is what both texts begin with, but for a last space, which the next word takes.
  std::vector<Answered> split_texts(const std::string& chosen, const std::string& rejected) const {
    const int64_t shorter = std::min(std::ssize(chosen), std::ssize(rejected));
    int64_t end = shared_length(chosen, rejected);
    if (end > 0 && (end == shorter || chosen[end - 1] == ' ')) --end;
    while (end > 0 && continues_character(chosen[end])) --end;
    const std::string prompt = chosen.substr(0, end);
    return {from_text(prompt, chosen.substr(end)), from_text(prompt, rejected.substr(end))};
  }

  // The prompt is the turns that all the conversations begin with, and each keeps at least one.
  std::vector<Answered> split_turns(const std::vector<Turns>& conversations) const {
    int64_t end = std::ssize(conversations[0]);
    for (const Turns& turns : conversations)
      end = std::min({end, shared_turns(conversations[0], turns), std::ssize(turns) - 1});
    if (end == 0)
      refuse("it has no prompt: give `prompt`, or begin each answer with the same turn");
    std::vector<Answered> all;
    for (const Turns& turns : conversations)
      all.push_back(
          from_turns({turns.begin(), turns.begin() + end}, {turns.begin() + end, turns.end()}));
    return all;
  }

  Answered from_text(const std::string& prompt, const std::string& answer) const {
    if (trim(answer).empty()) note_empty_answer(result_);
    result_.end_id = context_.end_id();
    Ids alone = context_.tokenizer().encode(prompt, Specials::Without);
    context_.add_start(alone);
    const Ids ids = encode_text(context_, prompt + answer);
    const int64_t shared = shared_length(ids, alone);
    return {ids, shared,
            trim(prompt).empty() || shared <= std::ssize(context_.tokenizer().prefix())};
  }

  Answered from_turns(Turns turns, const Turns& answer) const {
    const ChatFormat& chat = context_.chat();
    if (answer.back().is_blank) note_empty_answer(result_);
    if (!std::ranges::all_of(answer, &Message::trained))
      refuse("a turn of its answer is marked as not to be trained, but an answer is scored whole");
    if (!std::ranges::all_of(answer, &Message::is_answer))
      result_.omissions.push_back({&kOtherTurns});
    result_.format = PromptFormat::Chat;
    const Ids alone = chat.encode_prompt(conversation_of(turns, row_));
    const bool lacks_prompt = lacks_a_question(turns);
    const auto prompt_turns = std::ssize(turns);
    turns.insert(turns.end(), answer.begin(), answer.end());
    const ChatTokens tokens = chat.encode(conversation_of(turns, row_));
    result_.end_id = tokens.end_id;
    std::ranges::copy(tokens.omissions, std::back_inserter(result_.omissions));
    int64_t start = shared_length(tokens.ids, alone);
    // A template may write the prompt's turns otherwise once an answer follows them.
    if (start < std::ssize(alone))
      start = std::max(start, first_token_of_answer(turns, prompt_turns));
    return {tokens.ids, start, lacks_prompt};
  }

  // 0 if the template does not write it.
  int64_t first_token_of_answer(Turns turns, int64_t prompt_turns) const {
    for (Message& turn : std::span(turns).first(prompt_turns)) turn.trained = false;
    const auto trained = context_.chat().encode(conversation_of(turns, row_)).trained;
    const auto first = std::ranges::find(trained, 1);
    return first != trained.end() ? first - trained.begin() : 0;
  }

  const Context& context_;
  const Row& row_;
  Encoded& result_;
};

}  // namespace

RowLayout preference_layout() {
  return {.inputs = {"prompt", "question", "instruction", "input", "messages", "conversations"},
          .targets = {"completion", "output"},
          .labels = kVerdict,
          .others = {"chosen", "rejected", "chosen_response", "rejected_response", "prompt_ids",
                     "chosen_ids", "rejected_ids", "completion_ids"},
          .reads_chats = true,
          .split_by_row = true};
}

// A question is not written to be continued, as a `prompt` is.
PromptFormat usual_format_of(const Context& context, const Cell& prompt) {
  const bool is_question = has_word("question input", column_key(prompt.name));
  return is_question && context.chat_template() ? PromptFormat::Chat : PromptFormat::Raw;
}

bool is_pair(const Row& row) {
  return row.filled(kRejected) != nullptr || row.filled(kRejectedIds) != nullptr;
}

bool has_own_answer(const Context& context, const Row& row) {
  if (row.filled(context.layout().targets) != nullptr) return true;
  const Cell* conversation = row.filled(kConversation);
  return conversation != nullptr && messages_of(*conversation).back().is_answer();
}

std::vector<Answered> read_pair(const Context& context, const Row& row, Encoded& result) {
  const Reader reader(context, row, result);
  if (const Cell* chosen = row.filled(kChosenIds))
    return reader.tokenized({chosen, &require_side(row, kRejectedIds)});
  if (row.find("preferred_output") != nullptr) {
    throw SettingsError(
        "it is in OpenAI's shape; write the `messages` of its `input` as `prompt`, "
        "`preferred_output` as `chosen` and `non_preferred_output` as `rejected`");
  }
  if (std::ranges::none_of(kChosen, [&](const std::string& name) { return row.find(name); })) {
    throw SettingsError(fmt::format(
        "it is no pair of `chosen` and `rejected`; its columns are {}; set objective: {}",
        row.column_names(),
        row.filled(kVerdict) != nullptr
            ? "kto for answers with a verdict"
            : "sft to learn from answers alone, or grpo from prompts and rewards"));
  }
  const Cell& chosen = require_side(row, kChosen);
  return reader.pair(chosen, require_side(row, kRejected));
}

std::optional<Answered> read_completion(const Context& context, const Row& row, Encoded& result) {
  const Reader reader(context, row, result);
  const Cell* ids = row.filled({"completion_ids"});
  return ids != nullptr ? reader.tokenized({ids}).front() : reader.completion();
}

bool read_verdict(const Context& context, const Row& row) {
  const Names& names = context.layout().labels;
  if (std::ranges::none_of(names, [&](const std::string& name) { return row.find(name); })) {
    throw SettingsError(fmt::format(
        "it has no `{}` to say whether its answer is good; its columns are {}; name the right one "
        "with label_field, or set objective: sft",
        names[0], row.column_names()));
  }
  const Cell& cell = require(row, names, "label_field");
  const std::optional<bool> verdict = truth_in(cell.text);
  if (!verdict) refuse("`{}` must be true or false but is {}", cell.name, excerpt(cell.text));
  return *verdict;
}

std::vector<int32_t> encode_text(const Context& context, const std::string& text) {
  Ids ids = context.tokenizer().encode(context.up_to_end(text), Specials::Without);
  const bool has_end = !ids.empty() && ids.back() == context.end_id();
  context.add_start(ids);
  if (!has_end) ids.push_back(context.end_id());
  return ids;
}

bool check_is_demonstration(const Context& context, const Row& row) {
  const Settings& settings = context.settings();
  const bool has_named_text = row.filled({"input_ids", "text"}) != nullptr ||
                              (row.filled({settings.dataset_text_field}) != nullptr &&
                               settings.dataset_text_field != "prompt");
  if (is_pair(row) && !has_named_text && !has_own_answer(context, row)) {
    throw SettingsError(
        "it is a pair of a chosen and a rejected answer; set objective: dpo (or orpo, simpo, kto "
        "or reward), or name the one to learn with target_field");
  }
  if (row.filled({"prompt_ids"}) != nullptr && !has_named_text &&
      row.filled({"completion_ids", "prompt", "instruction", "messages", "conversations"}) ==
          nullptr)
    throw SettingsError(
        "it has `prompt_ids` and no answer; set objective: grpo to learn from rewards");
  const Cell* verdict = row.filled(names_or(settings.label_field, kVerdict));
  if (verdict == nullptr || verdict->name == settings.target_field) return false;
  if (number_in(verdict->text) && column_key(verdict->name) == "label" &&
      settings.label_field.empty())
    return false;  // It may be a class.
  const std::optional<bool> is_good = truth_in(verdict->text);
  if (!is_good) return false;
  if (row.filled({"completion_ids"}) != nullptr && !has_named_text)
    throw SettingsError("it has `completion_ids` and a verdict; set objective: kto");
  if (!has_own_answer(context, row)) return false;
  if (!*is_good) {
    refuse(
        "`{}` is false, so its answer is one to avoid; set objective: kto to learn from that, "
        "skip_bad_rows to leave such rows out, or label_field: none if it is no verdict",
        verdict->name);
  }
  verdict->is_used = true;
  return true;
}

}  // namespace shardtune::objectives
