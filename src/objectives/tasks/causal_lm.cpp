// Text, prompt and answer, Alpaca, chat and tokenized rows for a causal language model.

#include <algorithm>
#include <iterator>

#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/encoding/padding.h"
#include "data/encoding/prompt.h"
#include "data/encoding/unused.h"
#include "objectives/preference/answers.h"
#include "objectives/preview.h"
#include "objectives/tasks/language_model.h"

namespace shardtune::objectives {
namespace {

using namespace data;

bool is_ignored(int32_t label) { return label == kIgnoredLabel; }

// Where the last run of labels starts.
int64_t last_answer_start(const std::vector<int32_t>& labels) {
  const auto last = std::find_if_not(labels.rbegin(), labels.rend(), is_ignored);
  if (last == labels.rend()) return std::ssize(labels);
  return labels.rend() - std::find_if(last, labels.rend(), is_ignored);
}

class CausalEncoder {
 public:
  CausalEncoder(const Context& context, const Row& row, Encoded& result)
      : context_(context),
        settings_(context.settings()),
        row_(row),
        result_(result),
        example_(result.example) {}

  void encode() {
    if (const Cell* ids = row_.filled({"prompt_ids"}); ids != nullptr && context_.predicting()) {
      example_.ids = integers_of(*ids);
      return fit(example_, 1);
    }
    if (tokenized_input(row_, settings_) != nullptr) {
      from_tokens();
      return;
    }
    if (!settings_.label_mask_field.empty()) {
      throw SettingsError("with causal_lm, label_mask_field applies only to rows of `input_ids`");
    }
    from_columns();
    fit(example_, std::ssize(context_.tokenizer().prefix()));
  }

 private:
  void from_columns() {
    const std::string& chosen = settings_.dataset_text_field;
    const Cell* turns = row_.filled({"messages", "conversations"});
    // Configurations from elsewhere say `text` by default, whatever the rows hold.
    const bool is_chosen = !chosen.empty() && (chosen != "text" || row_.find(chosen) != nullptr);
    const Cell* answer = row_.filled(context_.layout().targets);
    if (!is_chosen && turns != nullptr) {
      std::vector<Message> messages = messages_of(*turns);
      if (answer != nullptr && !messages.back().is_answer()) return from_prompt(*turns);
      return from_messages(std::move(messages), 0);
    }

    const Names inputs = is_chosen
                             ? Names{chosen}
                             : Names{"text", "prompt", "instruction", "messages", "conversations"};
    const Cell* prompt = is_chosen ? nullptr : row_.filled({"prompt", "instruction"});
    const Names targets = context_.layout().targets;
    const bool has_target = std::any_of(targets.begin(), targets.end(), [&](const auto& name) {
      return row_.find(name) != nullptr;
    });
    if (prompt != nullptr && (has_target || row_.filled({"text"}) == nullptr)) {
      return from_prompt(*prompt);
    }
    // As the objectives of preferences and rewards read it.
    const Cell* question = row_.filled({"question"});
    if (context_.predicting() && !is_chosen && question != nullptr &&
        row_.filled(inputs) == nullptr)
      return from_prompt(*question, usual_format_of(context_, *question));
    const Cell& input = require(row_, inputs, "dataset_text_field");
    if (!settings_.target_field.empty() || (has_target && is_chosen && chosen != "text")) {
      return from_prompt(input);
    }
    if (&input == turns || (holds_turns(input) && column_key(input.name) != "text")) {
      return from_messages(messages_of(input), 0);
    }
    // `predict` takes bare text as a prompt in the adapter's format.
    if (context_.predicting()) return from_prompt(input);
    if (!is_chosen && answer != nullptr && answer->is_string() &&
        !contains(input.text, trim(answer->text))) {
      throw SettingsError(fmt::format(
          "its `{0}` is no part of its `{1}`; set target_field: {0} to learn it as the answer to "
          "that, or dataset_text_field: {1} to learn the text alone",
          answer->name, input.name));
    }
    from_text(input);
  }

  void from_tokens() {
    const Cell* given = row_.filled(context_.layout().labels);
    if (given != nullptr && !is_list(*given) && column_key(given->name) != "labels")
      given = nullptr;
    std::vector<int32_t> labels = integers_of(given != nullptr ? *given : *row_.find("input_ids"));
    if (labels.empty() && given != nullptr) refuse("`{}` is an empty list", given->name);
    // A token is trained only where every mask allows it, as in TRL.
    const Names masks =
        trains_all() ? Names{"loss_mask"}
                     : Names{"loss_mask", "completion_mask", "assistant_masks", "assistant_mask"};
    for (const std::string& name : masks) {
      if (const Cell* mask = row_.filled({name})) apply_mask(*mask, labels);
    }
    if (!context_.predicting()) {
      note_null_columns(row_, masks, result_);
      if (given == nullptr) note_null_columns(row_, context_.layout().labels, result_);
    }
    const Tokenized tokens = read_tokenized(row_, settings_, std::move(labels));

    int64_t begin = 0;
    for (const int32_t length : packed_lengths(row_, std::ssize(tokens.ids))) {
      Example& example = begin == 0 ? example_ : result_.further.emplace_back();
      example.ids.assign(tokens.ids.begin() + begin, tokens.ids.begin() + begin + length);
      example.labels.assign(tokens.labels.begin() + begin, tokens.labels.begin() + begin + length);
      begin += length;
      prompt_tokens_ = last_answer_start(example.labels);
      if (context_.predicting() && prompt_tokens_ > 0) example.ids.resize(prompt_tokens_);
      fit(example, 1);
    }
  }

  bool trains_all() const { return settings_.train_on == TrainOn::All; }

  void from_text(const Cell& cell) {
    if (settings_.train_on == TrainOn::Completion) {
      throw SettingsError("train_on is completion, but the row is text with no answer");
    }
    if (trim(text_of(cell)).empty()) result_.note(Fate::Skipped, "left out for having no text");
    example_.ids = context_.tokenizer().encode(context_.up_to_end(cell.text), Specials::Without);
    context_.add_start(example_.ids);
    add_end();
    example_.labels = example_.ids;
  }

  void from_prompt(const Cell& prompt, PromptFormat usual = PromptFormat::Raw) {
    const Names targets = context_.layout().targets;
    const Cell* answer =
        context_.predicting()
            ? row_.filled(targets)
            : &require(row_, targets, "target_field, or set objective: grpo to learn from rewards");
    if (answer == &prompt && !context_.predicting()) {
      throw SettingsError(fmt::format(
          "`{0}` would be both the prompt and its answer; name the prompt with dataset_text_field, "
          "or learn the text alone with dataset_text_field: {0} and no target_field",
          prompt.name));
    }
    Prompt read = read_prompt(context_, row_, prompt, usual);
    // A prompt's own answers are context, but those of `history` are learned, as in LLaMA-Factory.
    if (holds_turns(prompt) && !trains_all()) {
      for (Message& turn : read.turns) turn.trained = false;
    }
    if (read.format == PromptFormat::Chat) return from_turns(std::move(read.turns), answer);
    result_.format = read.format;
    if (read.is_blank) note_empty_prompt(result_);
    from_pair(read.text, answer != nullptr ? text_kept_apart(read, *answer, result_) : "");
  }

  // Tokenized as one text, as the model would meet it. A token across the join is the answer's.
  void from_pair(const std::string& prompt, const std::string& answer) {
    example_.reference = answer;
    if (context_.predicting()) {
      example_.ids = context_.tokenizer().encode(prompt, Specials::Without);
      context_.add_start(example_.ids);
      return;
    }
    if (trim(answer).empty()) note_empty_answer(result_);
    Encoding encoding =
        context_.tokenizer().encode_with_offsets(prompt + std::string(context_.up_to_end(answer)));
    const auto first =
        std::find_if(encoding.offsets.begin(), encoding.offsets.end(),
                     [&](ByteRange range) { return range.end > std::ssize(prompt); });
    example_.ids = std::move(encoding.ids);
    prompt_tokens_ = first - encoding.offsets.begin();
    prompt_tokens_ += static_cast<int64_t>(context_.add_start(example_.ids));
    add_end();
    example_.labels = example_.ids;
    if (!trains_all()) std::fill_n(example_.labels.begin(), prompt_tokens_, kIgnoredLabel);
  }

  void from_turns(std::vector<Message> turns, const Cell* answer) {
    const size_t prompt_turns = turns.size();
    if (answer != nullptr && holds_turns(*answer)) {
      for (Message& message : messages_of(*answer)) turns.push_back(std::move(message));
    } else if (answer != nullptr) {
      turns.push_back(make_message("assistant", text_of(*answer)));
    }
    from_messages(std::move(turns), prompt_turns);
  }

  // `predict` answers the first `prompt_turns`, if there are any.
  void from_messages(std::vector<Message> turns, size_t prompt_turns) {
    const ChatFormat& chat = context_.chat();
    result_.format = PromptFormat::Chat;
    result_.end_id = chat.end_of_turn_id(conversation_of(turns, row_));
    if (lacks_a_question(turns)) note_empty_prompt(result_);
    if (turns.back().is_answer()) example_.reference = turns.back().content;
    if (context_.predicting()) {
      if (prompt_turns > 0) turns.resize(prompt_turns);
      while (!turns.empty() && turns.back().is_answer()) turns.pop_back();
      if (turns.empty()) refuse("it has no turn to answer");
      example_.ids = chat.encode_prompt(conversation_of(turns, row_), &result_.omissions);
      return;
    }
    for (const Message& turn : turns) {
      if (turn.is_answer() && turn.trained && turn.is_blank) note_empty_answer(result_);
    }
    ChatTokens tokens = chat.encode(conversation_of(turns, row_));
    result_.end_id = tokens.end_id;
    std::ranges::move(tokens.omissions, std::back_inserter(result_.omissions));
    example_.ids = std::move(tokens.ids);
    for (size_t i = 0; i < example_.ids.size(); ++i) {
      example_.labels.push_back(tokens.trained[i] != 0 ? example_.ids[i] : kIgnoredLabel);
    }
    prompt_tokens_ = last_answer_start(example_.labels);
    for (size_t i = 0; trains_all() && i < example_.ids.size(); ++i) {
      if (tokens.withheld[i] == 0) example_.labels[i] = example_.ids[i];
    }
  }

  void add_end() {
    const int32_t end = context_.end_id();
    result_.end_id = end;
    // Some models start with their end token, and a prompt may finish with it.
    const auto answered = std::ssize(example_.ids) > std::max<int64_t>(prompt_tokens_, 1);
    if (!answered || example_.ids.back() != end) example_.ids.push_back(end);
  }

  // Training keeps a long row's start. Prediction keeps its end, and its `start_tokens`.
  void fit(Example& example, int64_t start_tokens) {
    std::vector<int32_t>& ids = example.ids;
    const int64_t limit = settings_.max_length;
    const bool cut = context_.must_cut(ids.size(), limit, "max_length", result_);
    if (context_.predicting()) {
      if (ids.empty()) refuse("its prompt has no tokens");
      const int64_t kept = std::min(start_tokens, limit - 1);
      if (cut) ids.erase(ids.begin() + kept, ids.end() - (limit - kept));
      example.labels.assign(ids.size(), kIgnoredLabel);
      prompt_tokens_ = std::ssize(ids);
    } else if (cut) {
      ids.resize(limit);
      example.labels.resize(limit);
    }
    example.prompt.assign(ids.begin(), ids.begin() + std::min(prompt_tokens_, std::ssize(ids)));
  }

  const Context& context_;
  const Settings& settings_;
  const Row& row_;
  Encoded& result_;
  Example& example_;
  int64_t prompt_tokens_ = 0;
};

class CausalLm final : public LanguageModel {
 public:
  using LanguageModel::LanguageModel;

  RowLayout layout() const override {
    return {.inputs = {"prompt", "instruction", "text"},
            .targets = {"completion", "output"},
            .labels = {"labels", "label"},
            .reads_documents = true,
            .reads_chats = true};
  }

  void encode(const Context& context, const Row& row, Encoded& result) const override {
    const bool is_approved = !context.predicting() && check_is_demonstration(context, row);
    CausalEncoder(context, row, result).encode();
    if (!is_approved) note_unused_label(context, row, result);
  }

  Bucket sizes(const Example& example) const override { return sizes_of(example, Predicts::Next); }

  void collate(const Example& example, Collator& batch) const override {
    batch.add_sequence({example.ids, example.labels}, Predicts::Next);
  }

  std::string show(const Example& example, const Printer& printer) const override {
    return printer.marked_runs({example.ids, example.labels});
  }
};

}  // namespace

ObjectiveRow causal_lm() {
  return {.shared_keys =
              "max_length target_field label_field label_mask_field prompt_format "
              "chat_template train_on",
          .make = kMakerOf<CausalLm>};
}

}  // namespace shardtune::objectives
