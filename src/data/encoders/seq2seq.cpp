// Rows for an encoder-decoder: text or speech in, text out.

#include <algorithm>

#include "core/hash.h"
#include "data/audio/clip.h"
#include "data/audio/languages.h"
#include "data/audio/log_mel.h"
#include "data/encoders/columns.h"
#include "data/encoders/encoder.h"

namespace shardtune::data {
namespace {

constexpr int64_t kEnglishWhisperVocabulary = 51864;

// Labels as they are given, less any padding at their end. Null if the row has text instead.
std::optional<std::vector<int32_t>> given_labels(const Row& row, const Settings& settings) {
  const Cell* cell = row.filled(label_names(settings));
  if (cell == nullptr || !is_list(*cell)) return std::nullopt;
  std::vector<int32_t> labels = integers_of(*cell);
  if (!settings.label_mask_field.empty()) {
    apply_mask(require(row, {settings.label_mask_field}, "label_mask_field"), labels);
  }
  while (labels.size() > 1 && labels.back() == kIgnoredLabel) labels.pop_back();
  if (labels.empty()) refuse("`{}` is an empty list", cell->name);
  return labels;
}

// Appends the row's target and the end token to the labels.
void add_target(const Context& context, const Row& row, Encoded& result) {
  const Names names = target_names(context.settings());
  Example& example = result.example;
  if (context.predicting()) {
    example.reference = optional_text(row, names);
    return;
  }
  if (!context.settings().label_mask_field.empty()) {
    throw SettingsError("label_mask_field needs `labels` as a list of ids, but the target is text");
  }
  example.reference = text_of(require(row, names, "target_field"));
  if (trim(example.reference).empty()) result.notes.push_back(Note::EmptyAnswer);
  const std::vector<int32_t> ids = context.tokenizer().encode(example.reference, Specials::Without);
  example.labels.insert(example.labels.end(), ids.begin(), ids.end());
  result.end_id = context.end_id();
  if (ids.empty() || ids.back() != context.end_id()) example.labels.push_back(context.end_id());
}

// The decoder's input is its start token and then the labels, so the labels must not hold it too.
void shift_labels(const Context& context, size_t prompt_labels, Encoded& result) {
  const Settings& settings = context.settings();
  Example& example = result.example;
  if (settings.model.decoder_start_id < 0) {
    throw SettingsError("the model's config.json has no decoder_start_token_id");
  }
  example.ids = {settings.model.decoder_start_id};
  for (const int32_t label : example.labels) {
    example.ids.push_back(label == kIgnoredLabel ? std::max(settings.model.pad_id, 0) : label);
  }
  example.prompt = example.ids;
  example.prompt.resize(prompt_labels + 1);
  if (context.predicting()) {
    example.ids = example.prompt;
    example.labels.assign(example.ids.size(), kIgnoredLabel);
    return;
  }
  const int64_t limit = settings.max_target_length;
  if (context.must_cut(example.labels.size(), limit, "max_target_length", result)) {
    example.labels.resize(limit);
  }
  example.ids.resize(example.labels.size());
}

// Whisper's language, task and no-timestamps tokens. English-only models take the last alone.
std::vector<int32_t> speech_prefix(const Context& context, const Row& row) {
  const Settings& settings = context.settings();
  const Tokenizer& tokenizer = context.tokenizer();
  const auto id_of = [&](std::string_view name) {
    if (const auto id = tokenizer.find(fmt::format("<|{}|>", name))) return *id;
    throw SettingsError(fmt::format("the model's tokenizer has no <|{}|> token", name));
  };
  const std::string own(trim(optional_text(row, {"language"})));
  const std::string& language = own.empty() ? settings.language : own;
  const std::string code = language_code(language);
  if (settings.model.vocabulary_size == kEnglishWhisperVocabulary || !tokenizer.find("<|en|>")) {
    if ((!language.empty() && code != "en") || settings.speech_task != "transcribe") {
      throw SettingsError("this model only transcribes English; choose a multilingual one");
    }
    return {id_of("notimestamps")};
  }
  if (language.empty()) {
    throw SettingsError(
        "a multilingual model must be told the language; set language (such as en or english), "
        "or add a `language` column");
  }
  if (code.empty() || !tokenizer.find(fmt::format("<|{}|>", code))) {
    const std::string message = fmt::format(
        "the model does not know the language {}; give a code or an English name, such as de or "
        "german",
        excerpt(language));
    if (own.empty()) throw SettingsError(message);
    refuse("{}", message);
  }
  return {id_of(code), id_of(settings.speech_task), id_of("notimestamps")};
}

}  // namespace

void encode_seq2seq(const Context& context, const Row& row, Encoded& result) {
  const Settings& settings = context.settings();
  Example& example = result.example;
  std::optional<std::vector<int32_t>> labels;
  if (tokenized_input(row, settings) != nullptr) {
    example.source = read_tokenized(row, settings, {}).ids;
    if (context.must_cut(example.source.size(), settings.max_length, "max_length", result)) {
      example.source.resize(settings.max_length);
    }
    labels = given_labels(row, settings);
  } else {
    const Cell& source = require(row, input_names(settings), "dataset_text_field");
    std::string text = text_of(source);
    if (column_key(source.name) == "instruction") {
      const std::string input = optional_text(row, {"input"});
      if (!trim(input).empty()) text += "\n\n" + input;
    }
    example.source = context.encode_input(text, result);
  }
  if (labels) {
    example.labels = std::move(*labels);
  } else {
    add_target(context, row, result);
  }
  shift_labels(context, 0, result);
}

Path clip_path(const Row& row, const Settings& settings) {
  const Cell& cell = require(row, input_names(settings), "dataset_text_field");
  if (cell.kind == Cell::Kind::Object) {
    refuse("`{}` must be a clip's path; audio stored inside the listing is not read", cell.name);
  }
  std::string name(trim(text_of(cell)));
  const Path folder = std::filesystem::absolute(row.origin->file).parent_path();
  std::error_code ignored;
  if (!std::filesystem::exists(folder / name, ignored)) {
    std::replace(name.begin(), name.end(), '\\', '/');  // a listing made on Windows
  }
  return folder / name;
}

void encode_speech(const Context& context, const Row& row, Encoded& result) {
  const Settings& settings = context.settings();
  Example& example = result.example;
  size_t prompt_labels = 0;
  if (auto labels = given_labels(row, settings)) {
    example.labels = std::move(*labels);
    if (example.labels.size() > 1 && example.labels.front() == settings.model.decoder_start_id) {
      example.labels.erase(example.labels.begin());
    }
    if (Tokenizer::exists_in(settings.model.tokenizer_folder)) {
      const auto last = std::find(example.labels.begin(), example.labels.end(),
                                  context.tokenizer().find("<|notimestamps|>"));
      if (last != example.labels.end()) prompt_labels = last - example.labels.begin() + 1;
    }
  } else {
    example.labels = speech_prefix(context, row);
    prompt_labels = example.labels.size();
    add_target(context, row, result);
  }
  shift_labels(context, prompt_labels, result);

  // Decoding every clip now finds a damaged or long one before training does.
  example.audio = clip_path(row, settings).string();
  const Clip clip = read_clip(example.audio, seconds_of_frames(settings.model.audio_frames));
  result.audio_hash =
      hash_bytes(clip.samples.data(), clip.samples.size() * sizeof(float), clip.sample_rate);
}

}  // namespace shardtune::data
