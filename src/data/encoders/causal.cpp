// Text, prompt and answer, Alpaca, chat and tokenized rows for a causal language model.

#include <algorithm>

#include "data/encoders/columns.h"
#include "data/encoders/conversation.h"
#include "data/encoders/encoder.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

// The prompts of Stanford's Alpaca, which models trained in this format expect word for word.
std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately "
      "completes the request.\n\n### Instruction:\n{}\n\n{}### Response:\n",
      input.empty() ? "" : ", paired with an input that provides further context", instruction,
      input.empty() ? "" : fmt::format("### Input:\n{}\n\n", input));
}

bool is_ignored(int32_t label) { return label == kIgnoredLabel; }

// Where the last run of labels starts.
int64_t last_answer_start(const std::vector<int32_t>& labels) {
  const auto last = std::find_if_not(labels.rbegin(), labels.rend(), is_ignored);
  if (last == labels.rend()) return std::ssize(labels);
  return labels.rend() - std::find_if(last, labels.rend(), is_ignored);
}

bool is_answer(const Message& turn) { return turn.role == "assistant"; }

// Each answer is one run of trained tokens. Clears the runs of those that are not to be trained.
void leave_out_context(const std::vector<Message>& turns, std::vector<uint8_t>& trained) {
  const auto is_context = [](const Message& turn) { return is_answer(turn) && !turn.trained; };
  if (std::none_of(turns.begin(), turns.end(), is_context)) return;
  auto end = trained.begin();
  for (const Message& turn : turns) {
    if (!is_answer(turn)) continue;
    const auto begin = std::find(end, trained.end(), 1);
    if (begin == trained.end())
      refuse("the template joins or drops answers, so some cannot be left untrained");
    end = std::find(begin, trained.end(), 0);
    if (!turn.trained) std::fill(begin, end, 0);
  }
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
    if (tokenized_input(row_, settings_) != nullptr) {
      from_tokens();
      fit(1);
      return;
    }
    if (!settings_.label_mask_field.empty()) {
      throw SettingsError("with causal_lm, label_mask_field applies only to rows of `input_ids`");
    }
    from_columns();
    if (settings_.train_on == TrainOn::All) example_.labels = example_.ids;
    fit(std::ssize(context_.tokenizer().prefix()));
  }

 private:
  void from_columns() {
    const std::string& chosen = settings_.dataset_text_field;
    const Cell* turns = row_.filled({"messages", "conversations"});
    // Configurations from elsewhere say `text` by default, whatever the rows hold.
    const bool is_chosen = !chosen.empty() && (chosen != "text" || row_.find(chosen) != nullptr);
    if (!is_chosen && turns != nullptr) return from_messages(messages_of(*turns), 0);

    const Names inputs = is_chosen
                             ? Names{chosen}
                             : Names{"text", "prompt", "instruction", "messages", "conversations"};
    const Cell* prompt = is_chosen ? nullptr : row_.filled({"prompt", "instruction"});
    const Names targets = target_names(settings_);
    const bool has_target = std::any_of(targets.begin(), targets.end(), [&](const auto& name) {
      return row_.find(name) != nullptr;
    });
    if (prompt != nullptr && (has_target || row_.filled({"text"}) == nullptr)) {
      return from_prompt(*prompt);
    }
    const Cell& input = require(row_, inputs, "dataset_text_field");
    if (!settings_.target_field.empty() || (has_target && is_chosen && chosen != "text")) {
      return from_prompt(input);
    }
    if (&input == turns || (input.kind == Cell::Kind::List && column_key(input.name) != "text")) {
      return from_messages(messages_of(input), 0);
    }
    // `predict` takes bare text as a prompt in the adapter's format.
    context_.predicting() ? from_prompt(input) : from_text(input);
  }

  void from_tokens() {
    const Cell* given = row_.filled(label_names(settings_));
    if (given != nullptr && !is_list(*given) && column_key(given->name) != "labels") {
      result_.notes.push_back(Note::UnusedLabel);
      given = nullptr;
    }
    std::vector<int32_t> labels = integers_of(given != nullptr ? *given : *row_.find("input_ids"));
    if (const Cell* mask = row_.filled({"completion_mask", "assistant_masks"});
        mask != nullptr && given == nullptr && settings_.train_on != TrainOn::All) {
      apply_mask(*mask, labels);
    }
    if (labels.empty() && given != nullptr) refuse("`{}` is an empty list", given->name);
    Tokenized tokens = read_tokenized(row_, settings_, std::move(labels));
    example_.ids = std::move(tokens.ids);
    example_.labels = std::move(tokens.labels);
    prompt_tokens_ = last_answer_start(example_.labels);
    if (context_.predicting() && prompt_tokens_ > 0) example_.ids.resize(prompt_tokens_);
  }

  void from_text(const Cell& cell) {
    if (settings_.train_on == TrainOn::Completion) {
      throw SettingsError("train_on is completion, but the row is text with no answer");
    }
    if (trim(text_of(cell)).empty()) result_.notes.push_back(Note::EmptyText);
    example_.ids = context_.tokenizer().encode(cell.text, Specials::Without);
    context_.add_start(example_.ids);
    add_end();
    example_.labels = example_.ids;
  }

  void from_prompt(const Cell& prompt) {
    const Names targets = target_names(settings_);
    const Cell* answer =
        context_.predicting() ? row_.filled(targets) : &require(row_, targets, "target_field");
    if (prompt.kind == Cell::Kind::List && column_key(prompt.name) != "text") {
      return from_turns(messages_of(prompt), answer);
    }
    const bool is_alpaca = column_key(prompt.name) == "instruction";
    const std::string& question = text_of(prompt);
    std::string input = is_alpaca ? optional_text(row_, {"input"}) : "";
    if (trim(input).empty()) input.clear();
    const std::string request = input.empty() ? question : question + "\n\n" + input;

    PromptFormat format = settings_.prompt_format;
    if (format == PromptFormat::Auto && is_alpaca) {
      format = context_.chat_template() ? PromptFormat::Chat : PromptFormat::Alpaca;
    }
    std::vector<Message> turns = is_alpaca ? history() : std::vector<Message>();
    if (format == PromptFormat::Chat) {
      turns.push_back(make_message("user", request));
      return from_turns(std::move(turns), answer);
    }
    if (!turns.empty()) refuse("`history` needs a chat template and prompt_format chat or auto");
    std::string text = is_alpaca ? optional_text(row_, {"system"}) : "";
    if (!text.empty()) text += "\n\n";
    if (format == PromptFormat::Alpaca) {
      text += alpaca_prompt(question, input);
    } else {
      text += is_alpaca ? request + "\n\n" : request;
    }
    result_.format = format == PromptFormat::Alpaca ? format : PromptFormat::Raw;
    from_pair(text, answer != nullptr ? text_of(*answer) : "");
  }

  // Alpaca's earlier exchanges: pairs of a question and its answer.
  std::vector<Message> history() const {
    std::vector<Message> turns;
    const Cell* pairs = row_.filled({"history"});
    if (pairs == nullptr || !is_list(*pairs)) return turns;
    for (const Cell& pair : json_elements(pairs->text)) {
      const std::vector<Cell> texts = json_elements(json_of(pair));
      if (texts.size() != 2) refuse("`history` must hold pairs of a question and its answer");
      turns.push_back(make_message("user", texts[0].text));
      turns.push_back(make_message("assistant", texts[1].text));
    }
    return turns;
  }

  // Tokenized as one text, as the model would meet it. A token across the join is the answer's.
  void from_pair(const std::string& prompt, const std::string& answer) {
    example_.reference = answer;
    if (context_.predicting()) {
      example_.ids = context_.tokenizer().encode(prompt, Specials::Without);
      context_.add_start(example_.ids);
      return;
    }
    if (trim(answer).empty()) result_.notes.push_back(Note::EmptyAnswer);
    Encoding encoding = context_.tokenizer().encode_with_offsets(prompt + answer);
    const auto first =
        std::find_if(encoding.offsets.begin(), encoding.offsets.end(),
                     [&](ByteRange range) { return range.end > std::ssize(prompt); });
    example_.ids = std::move(encoding.ids);
    prompt_tokens_ = first - encoding.offsets.begin();
    prompt_tokens_ += static_cast<int64_t>(context_.add_start(example_.ids));
    add_end();
    example_.labels = example_.ids;
    std::fill_n(example_.labels.begin(), prompt_tokens_, kIgnoredLabel);
  }

  void from_turns(std::vector<Message> turns, const Cell* answer) {
    const size_t prompt_turns = turns.size();
    if (answer != nullptr && answer->kind == Cell::Kind::List) {
      for (Message& message : messages_of(*answer)) turns.push_back(std::move(message));
    } else if (answer != nullptr) {
      if (trim(text_of(*answer)).empty()) result_.notes.push_back(Note::EmptyAnswer);
      turns.push_back(make_message("assistant", answer->text));
    }
    from_messages(std::move(turns), prompt_turns);
  }

  // Answers among the first `prompt_turns` are context, and are not trained.
  void from_messages(std::vector<Message> turns, size_t prompt_turns) {
    const ChatFormat& chat = context_.chat();
    result_.format = PromptFormat::Chat;
    result_.end_id = chat.end_of_turn_id();
    if (is_answer(turns.back())) example_.reference = turns.back().content;
    if (context_.predicting()) {
      if (prompt_turns > 0) turns.resize(prompt_turns);
      while (!turns.empty() && is_answer(turns.back())) turns.pop_back();
      if (turns.empty()) refuse("it has no turn to answer");
      example_.ids = chat.encode_prompt(conversation_of(turns, row_));
      return;
    }
    ChatTokens tokens = chat.encode(conversation_of(turns, row_));
    for (size_t i = 0; i < prompt_turns; ++i) turns[i].trained = false;
    leave_out_context(turns, tokens.trained);
    for (size_t i = 0; i < tokens.ids.size(); ++i) {
      example_.labels.push_back(tokens.trained[i] != 0 ? tokens.ids[i] : kIgnoredLabel);
    }
    example_.ids = std::move(tokens.ids);
    prompt_tokens_ = last_answer_start(example_.labels);
  }

  void add_end() {
    const int32_t end = context_.end_id();
    result_.end_id = end;
    // Some models start with their end token, and a prompt may finish with it.
    const auto answered = std::ssize(example_.ids) > std::max<int64_t>(prompt_tokens_, 1);
    if (!answered || example_.ids.back() != end) example_.ids.push_back(end);
  }

  // Training keeps a long row's start. Prediction keeps its end, and its `start_tokens`.
  void fit(int64_t start_tokens) {
    std::vector<int32_t>& ids = example_.ids;
    const int64_t limit = settings_.max_length;
    const bool cut = context_.must_cut(ids.size(), limit, "max_length", result_);
    if (context_.predicting()) {
      if (ids.empty()) refuse("its prompt has no tokens");
      const int64_t kept = std::min(start_tokens, limit - 1);
      if (cut) ids.erase(ids.begin() + kept, ids.end() - (limit - kept));
      example_.labels.assign(ids.size(), kIgnoredLabel);
      prompt_tokens_ = std::ssize(ids);
    } else if (cut) {
      ids.resize(limit);
      example_.labels.resize(limit);
    }
    example_.prompt.assign(ids.begin(), ids.begin() + std::min(prompt_tokens_, std::ssize(ids)));
  }

  const Context& context_;
  const Settings& settings_;
  const Row& row_;
  Encoded& result_;
  Example& example_;
  int64_t prompt_tokens_ = 0;
};

}  // namespace

void encode_causal(const Context& context, const Row& row, Encoded& result) {
  CausalEncoder(context, row, result).encode();
}

}  // namespace shardtune::data
