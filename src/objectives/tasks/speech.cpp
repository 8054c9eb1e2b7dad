// A clip in, its transcript or translation out.

#include <algorithm>

#include "core/hash.h"
#include "core/random.h"
#include "core/text.h"
#include "data/audio/clip.h"
#include "data/audio/languages.h"
#include "data/audio/log_mel.h"
#include "data/audio/stretches.h"
#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "objectives/metrics/scores.h"
#include "objectives/metrics/transcript_normalizer.h"
#include "objectives/tasks/encoder_decoder.h"

namespace shardtune::objectives {
namespace {

using namespace data;

constexpr int64_t kEnglishWhisperVocabulary = 51864;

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
  if (context.request().vocabulary == kEnglishWhisperVocabulary || !tokenizer.find("<|en|>")) {
    if ((!language.empty() && code != "en") || settings.speech_task != SpeechTask::Transcribe) {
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
  return {id_of(code), id_of(word_for(kSpeechTasks, settings.speech_task)), id_of("notimestamps")};
}

// By the tokens that speech_prefix gives. English-only models have neither language nor task.
bool asks_for_english(std::string_view prompt) {
  return contains(prompt, "<|en|>") || !contains(prompt, "<|transcribe|>");
}

std::string clip_name(const Context& context, const Row& row) {
  if (row.origin->is_clip) return row.origin->file;
  const Cell& cell = require(row, context.layout().inputs, "dataset_text_field");
  if (cell.kind == Cell::Kind::Object) {
    refuse("`{}` must be a clip's path; audio stored inside the listing is not read", cell.name);
  }
  return std::string(trim(text_of(cell)));
}

// Found from the folder of the file that lists it.
Path clip_path(const Context& context, const Row& row) {
  std::string name = clip_name(context, row);
  if (row.origin->is_clip) return std::filesystem::absolute(name);
  const Path folder = std::filesystem::absolute(row.origin->file).parent_path();
  std::error_code ignored;
  if (!std::filesystem::exists(folder / name, ignored)) {
    std::replace(name.begin(), name.end(), '\\', '/');  // a listing made on Windows
  }
  return folder / name;
}

class Speech final : public EncoderDecoder {
 public:
  explicit Speech(const Brief& brief) : EncoderDecoder(brief), normalizer_(brief.model_folder) {}

  RowLayout layout() const override {
    return {.inputs = {"file_name", "audio"},
            .targets = {"transcription", "text"},
            .labels = {"labels", "label"},
            .reads_clips = true,
            .rows_per_job = 8};
  }

  std::string identity(const Context& context, const Survey& survey) const override {
    uint64_t clips = 0;
    survey([&](const Row& row) {
      const Path clip = clip_path(context, row);
      std::error_code missing;
      const auto written = std::filesystem::last_write_time(clip, missing).time_since_epoch();
      clips = hash_text(fmt::format("{} {} {}", clip.string(),
                                    std::filesystem::file_size(clip, missing), written.count()),
                        clips);
      return true;
    });
    return fmt::format("{} {} {}", EncoderDecoder::identity(context, survey), clips,
                       Json(model().suppressed.always).dump());
  }

  void encode(const Context& context, const Row& row, Encoded& result) const override {
    Example& example = result.example;
    size_t prompt_labels = 0;
    if (auto labels = given_labels(context, row)) {
      example.labels = std::move(*labels);
      if (example.labels.size() > 1 && example.labels.front() == model().decoder_start_id) {
        example.labels.erase(example.labels.begin());
      }
      if (context.has_tokenizer()) {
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
    note_unused_label(context, row, result);
    note_suppressed_labels(prompt_labels, result);

    // Decoding every clip now finds a damaged or long one before training does.
    example.audio = clip_path(context, row).string();
    example.audio_name = clip_name(context, row);
    if (context.predicting()) return add_stretches(result);
    const Clip clip = read_clip(example.audio, seconds_of_frames(frames()));
    result.audio_hash =
        hash_bytes(clip.samples.data(), clip.samples.size() * sizeof(float), clip.sample_rate);
  }

  Bucket sizes(const Example& example) const override {
    Bucket sizes = sizes_of(example, Predicts::Own);
    sizes.source_tokens = sizes.longest_source = model().source_rows;
    return sizes;
  }

  void collate(const Example& example, Collator& batch) const override {
    batch.add_sequence({example.ids, example.labels}, Predicts::Own);
    batch.add_source(std::vector<int32_t>(model().source_rows));
    batch.add_features(example.audio.empty() ? noise(batch.index()) : features_of(example));
  }

  // Timestamps are no part of a transcript.
  bool answers_have_markers() const override { return false; }

  Metrics score_texts(std::span<const Attempt> attempts) const override {
    metrics::Edits words;
    metrics::Edits characters;
    metrics::Edits normalized_words;
    metrics::Edits normalized_characters;
    for (const auto& [reference, answer, prompt] : attempts) {
      words += metrics::word_edits(reference, answer);
      characters += metrics::character_edits(reference, answer);
      const auto normalized = [&, is_english = asks_for_english(prompt)](std::string_view text) {
        return is_english ? normalizer_.english(text) : metrics::TranscriptNormalizer::basic(text);
      };
      const std::string wanted = normalized(reference);
      if (trim(wanted).empty()) continue;  // such as "[noise]"
      const std::string heard = normalized(answer);
      normalized_words += metrics::word_edits(wanted, heard);
      normalized_characters += metrics::character_edits(wanted, heard);
    }
    return {{"wer", words.rate()},
            {"cer", characters.rate()},
            {"normalized_wer", normalized_words.rate()},
            {"normalized_cer", normalized_characters.rate()}};
  }

  Json to_json(const Example& example) const override {
    return {{"input_ids", example.ids},
            {"audio", example.audio},
            {"labels", example.labels},
            {"decoder_input_ids", example.ids}};
  }

 private:
  int64_t frames() const { return 2 * model().source_rows; }

  void note_suppressed_labels(size_t prompt_labels, Encoded& result) const {
    const std::vector<int32_t>& labels = result.example.labels;
    const std::span text = std::span(labels).subspan(std::min(prompt_labels, labels.size()));
    if (!settings().suppress_tokens ||
        std::ranges::find_first_of(text, model().suppressed.always) == text.end())
      return;
    result.note(Fate::Kept,
                "found with a token that the model is kept from writing, such as a bracket or a "
                "quote (to allow those, set suppress_tokens: false)");
  }

  void add_stretches(Encoded& result) const {
    for (const Stretch& stretch :
         cut_at_pauses(result.example.audio, seconds_of_frames(frames()))) {
      Example& part =
          stretch.first == 0 ? result.example : result.further.emplace_back(result.example);
      part.stretch = stretch;
    }
  }

  std::vector<float> features_of(const Example& example) const {
    const Clip clip = example.stretch.end > 0
                          ? stretches_.read(example.audio, example.stretch)
                          : read_clip(example.audio, seconds_of_frames(frames()));
    return log_mel(resample(clip, kSampleRate), frames(), model().mel_bins);
  }

  // For a benchmark's examples, which have no clip.
  std::vector<float> noise(uint64_t key) const {
    std::vector<float> features(frames() * model().mel_bins);
    for (size_t i = 0; i < features.size(); ++i) features[i] = 2 * random_uniform(key, i) - 1;
    return features;
  }

  metrics::TranscriptNormalizer normalizer_;
  mutable StretchReader stretches_;
};

}  // namespace

ObjectiveRow speech() {
  return {.task = "speech",
          .peft_task_type = "",  // PEFT wraps such a model without a task.
          .hub = {"automatic-speech-recognition", "AutoModelForSpeechSeq2Seq", "proj_out",
                  "AutoProcessor"},
          .source = shardtune::Source::Audio,
          .shared_keys =
              "max_target_length target_field label_field label_mask_field language speech_task",
          .make = kMakerOf<Speech>};
}

}  // namespace shardtune::objectives
