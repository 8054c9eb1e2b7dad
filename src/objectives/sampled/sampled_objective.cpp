#include "objectives/sampled/sampled_objective.h"

#include <algorithm>

#include "core/random.h"
#include "data/encoding/columns.h"
#include "data/encoding/prompt.h"
#include "objectives/preference/answers.h"
#include "objectives/preview.h"
#include "rewards/built_ins.h"

namespace shardtune {
namespace {

constexpr int64_t kUsualCompletionLength = 512;

// Its one label says that the last token is to be continued.
void set_prompt(std::vector<int32_t> ids, data::Example& example) {
  if (ids.empty()) refuse("its prompt has no tokens");
  example.labels.assign(ids.size(), data::kIgnoredLabel);
  example.labels.back() = 0;
  example.ids = example.prompt = std::move(ids);
}

const data::Cell& require_prompt(const data::Context& context, const data::Row& row) {
  const data::Names& names = context.layout().inputs;
  if (std::ranges::none_of(names, [&](const std::string& name) { return row.find(name); })) {
    throw data::SettingsError(
        fmt::format("it has no `{}` to complete; its columns are {}; name the right one with "
                    "dataset_text_field, or set objective: {}",
                    names[0], row.column_names(), objectives::is_pair(row) ? "dpo" : "sft"));
  }
  return data::require(row, names, "dataset_text_field");
}

void encode_prompt(const data::Context& context, const data::Row& row, const data::Cell& cell,
                   data::Encoded& result) {
  const data::Prompt prompt =
      data::read_prompt(context, row, cell, objectives::usual_format_of(context, cell));
  result.format = prompt.format;
  if (prompt.format != data::PromptFormat::Chat) {
    if (data::trim(cell.text).empty()) refuse("`{}` is empty", cell.name);
    std::vector<int32_t> ids = context.tokenizer().encode(prompt.text, Specials::Without);
    context.add_start(ids);
    result.example.prompt_json = Json(prompt.text).dump();
    return set_prompt(std::move(ids), result.example);
  }
  if (prompt.turns.back().is_answer()) {
    throw data::SettingsError(fmt::format(
        "the last turn of `{}` is an answer; end it with the turn to be answered, or set "
        "objective: sft to learn the answer",
        cell.name));
  }
  if (data::lacks_a_question(prompt.turns)) data::note_empty_prompt(result);
  const Conversation conversation = data::conversation_of(prompt.turns, row);
  result.end_id = context.chat().end_of_turn_id(conversation);
  result.example.prompt_json = conversation.messages;
  set_prompt(context.chat().encode_prompt(conversation, &result.omissions), result.example);
}

}  // namespace

const Key kNumGenerations{.name = "num_generations",
                          .meaning =
                              "The completions of each prompt. Batch sizes count completions; if "
                              "none is set, a step has 4 prompts.",
                          .by_default = "8",
                          .range = {.low = 2, .high = 65536},
                          .is_whole = true};
const Key kNumIterations{.name = "num_iterations",
                         .meaning = "How many steps in a row train on the same completions.",
                         .by_default = "1",
                         .range = {.low = 1, .high = 65536},
                         .is_whole = true};

SampledObjective::SampledObjective(const Brief& brief)
    : Objective(brief),
      samples_(std::llround(*brief.number(kNumGenerations))),
      steps_(std::llround(*brief.number(kNumIterations))) {
  if (settings().packing)
    refuse("packing does not apply to {}, whose batches count completions", row().title());
}

int64_t SampledObjective::usual_new_tokens() const { return kUsualCompletionLength; }

data::RowLayout SampledObjective::layout() const {
  return {.inputs = objectives::preference_layout().inputs,
          .others = {"prompt_ids", brief().rewards.answer_field},
          .reads_chats = true};
}

std::string SampledObjective::identity(const data::Context& context,
                                       const data::Survey& survey) const {
  return Objective::identity(context, survey) + rewards::identity_of_columns(brief().rewards);
}

void SampledObjective::encode(const data::Context& context, const data::Row& row,
                              data::Encoded& result) const {
  const data::Cell* cell = nullptr;
  const data::Cell* ids = row.filled({"prompt_ids"});
  if (ids != nullptr && settings().dataset_text_field.empty()) {
    cell = ids;
    set_prompt(data::integers_of(*ids), result.example);
  } else {
    cell = &require_prompt(context, row);
    encode_prompt(context, row, *cell, result);
  }
  result.example.columns_json = rewards::columns_of(row, cell, brief().rewards);
  if (const rewards::Settings& asked = brief().rewards;
      rewards::needs_answer(asked) && rewards::answer_in(row, asked).is_empty()) {
    result.note(
        data::Fate::Kept,
        fmt::format(
            "found with an empty `{}`, so no built-in reward can compare a completion with it",
            asked.answer_field));
  }

  const int64_t limit = settings().max_length;
  if (std::ssize(result.example.ids) <= limit) return;
  if (settings().long_rows == data::LongRows::Error) {
    throw data::SettingsError(fmt::format(
        "its prompt has {} tokens but max_length is {}; raise that, or set long_rows: drop",
        result.example.ids.size(), limit));
  }
  result.note(
      data::Fate::Dropped,
      fmt::format("dropped as longer than max_length ({}), since a prompt is never cut", limit));
}

Bucket SampledObjective::sizes(const data::Example& example) const {
  return sizes_of(example, Predicts::Own);
}

int64_t SampledObjective::longest_prompt() const {
  if (model().max_positions > 0 && brief().prompt_length > model().max_positions) {
    refuse("prompt_length is {}, but the model has only {} positions", brief().prompt_length,
           model().max_positions);
  }
  return brief().prompt_length > 0 ? brief().prompt_length : settings().max_length;
}

Bucket SampledObjective::when_completed(int64_t prompt_length) const {
  const int64_t labels = new_tokens_after(prompt_length);
  const int64_t tokens = prompt_length + labels - 1;
  return {.tokens = tokens, .segments = 1, .labels = labels, .longest = tokens};
}

Bucket SampledObjective::largest() const {
  Bucket sizes = when_completed(longest_prompt());
  sizes.labels = new_tokens_after(1);
  return sizes;
}

Bucket SampledObjective::largest_row() const { return sizes(synthesize(0, 0)); }

data::Example SampledObjective::synthesize(uint64_t key, int64_t /*prompt_length*/) const {
  data::Example example;
  set_prompt(random_ids(key, longest_prompt(), model().vocabulary), example);
  return example;
}

Examples SampledObjective::as_trained(const Examples& prompts) const {
  const auto sizes = [this, prompts](int64_t index) {
    return when_completed(prompts.sizes(index / samples_).tokens);
  };
  const auto at = [this, prompts](int64_t index) {
    Episode episode{.prompt = prompts.at(index / samples_).ids};
    episode.ids =
        random_ids(index, new_tokens_after(std::ssize(episode.prompt)), model().vocabulary);
    return example_of(episode);
  };
  return {prompts.count * samples_, sizes, at};
}

std::vector<data::Item> SampledObjective::items_as_trained(
    const std::vector<data::Item>& prompts) const {
  std::vector<data::Item> completions;
  for (const int64_t prompt : data::indices_in(prompts)) {
    for (int64_t sample = 0; sample < samples_; ++sample)
      completions.push_back({prompt * samples_ + sample});
  }
  return completions;
}

data::Example SampledObjective::example_of(const Episode& episode) {
  data::Example example{.ids = episode.prompt, .row = episode.row};
  example.ids.insert(example.ids.end(), episode.ids.begin(), episode.ids.end() - 1);
  example.labels.assign(episode.prompt.size() - 1, data::kIgnoredLabel);
  example.labels.insert(example.labels.end(), episode.ids.begin(), episode.ids.end());
  return example;
}

std::string SampledObjective::show(const data::Example& example, const Printer& printer) const {
  const std::string completions = fmt::format("{} completions of up to {} tokens", samples_,
                                              new_tokens_after(std::ssize(example.ids)));
  return fmt::format("{}{}\nfor the rewards: {}", printer.text(example.ids),
                     printer.marked(completions), Printer::printable(example.columns_json));
}

Json SampledObjective::to_json(const data::Example& example) const {
  Json json = {{"prompt_ids", example.ids}};
  const std::string columns = to_strict_json(example.columns_json, LongIntegers::Quote);
  for (const auto& [name, value] : Json::parse(columns, "a row").members()) json.set(name, value);
  return json;
}

}  // namespace shardtune
