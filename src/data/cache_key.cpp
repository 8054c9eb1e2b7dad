#include "data/cache_key.h"

#include <algorithm>

#include "core/build_id.h"
#include "core/bytes.h"
#include "core/hash.h"

namespace shardtune::data {
namespace {

class CacheKey {
 public:
  explicit CacheKey(const Request& request) : request_(request) {}
  uint64_t value() const { return hash_; }

  template <typename... Values>
  void add(const Values&... values) {
    ((hash_ = hash_text(to_bytes(values), hash_)), ...);
  }

  void add_contents(const Path& path) {
    constexpr size_t kBlockBytes = 64 * kMiB;
    const MappedFile file(path);
    for (size_t at = 0; at < file.contents().size(); at += kBlockBytes) {
      hash_ = hash_text(file.contents().substr(at, kBlockBytes), hash_);
      if (request_.on_progress) request_.on_progress();
    }
  }

 private:
  const Request& request_;
  uint64_t hash_ = 0;
};

}  // namespace

uint64_t cache_key(const Context& context, const SourceFiles& source, std::string_view encoder) {
  const Request& request = context.request();
  const Settings& s = request.settings;
  CacheKey key(request);
  key.add(build_id());  // another build may tokenize or store differently
  key.add(std::string(encoder), context.predicting(), request.vocabulary,
          request.model_is_multimodal, s.encoding, s.dataset_text_field, s.target_field,
          s.label_field, s.label_mask_field, s.label_pattern, s.prompt_format, s.chat_template,
          s.chat_template_kwargs, s.train_on, s.max_length, s.max_target_length, s.long_rows,
          s.skip_bad_rows, s.num_labels.value_or(0), s.class_names, s.language, s.speech_task,
          s.problem_type, s.source_prefix, s.suppress_tokens, s.max_samples.value_or(0),
          source.files.size());
  if (const std::optional<ChatTemplate>& chat_template = context.chat_template()) {
    const bool reads_date = chat_template->source.find("strftime_now") != std::string::npos;
    key.add(chat_template->source, reads_date ? s.template_date : "");
  }
  for (const std::string& name : Tokenizer::file_names()) {
    const Path path = request.tokenizer_folder / name;
    key.add(name);
    if (std::filesystem::is_regular_file(path)) key.add_contents(path);
  }
  const auto add_file = [&](const FileRows& rows) {
    // Warnings name it, and its ending can decide its format.
    key.add(rows.path, rows.first, rows.end, source.is_from_hub);
    key.add_contents(rows.path);
  };
  std::ranges::for_each(source.files, add_file);
  for (const Path& path : source.labels_files) add_file({path});
  return key.value();
}

}  // namespace shardtune::data
