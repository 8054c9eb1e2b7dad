#include "data/cache_key.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/build_id.h"
#include "core/bytes.h"
#include "core/hash.h"
#include "data/read_meter.h"

namespace shardtune::data {
namespace {

enum class Files : uint8_t { Read, Stamped };

class CacheKey {
 public:
  CacheKey(const Request& request, Files files) : request_(request), files_(files) {}
  uint64_t value() const { return hash_; }

  template <typename... Values>
  void add(const Values&... values) {
    ((hash_ = hash_text(to_bytes(values), hash_)), ...);
  }

  void add_contents(const Path& path) {
    constexpr size_t kBlockBytes = 64 * kMiB;
    if (files_ == Files::Stamped) return add(stamp_of(path));
    const MappedFile file(path);
    note_read(std::ssize(file.contents()));
    for (size_t at = 0; at < file.contents().size(); at += kBlockBytes) {
      hash_ = hash_text(file.contents().substr(at, kBlockBytes), hash_);
      if (request_.on_progress) request_.on_progress();
    }
  }

 private:
  const Request& request_;
  Files files_;
  uint64_t hash_ = 0;
};

uint64_t key_of(const Context& context, const SourceFiles& source, std::string_view encoder,
                Files files) {
  const Request& request = context.request();
  const Settings& s = request.settings;
  CacheKey key(request, files);
  key.add(build_id());  // another build may tokenize or store differently
  key.add(std::string(encoder), context.predicting(), request.vocabulary,
          request.model_is_multimodal, s.encoding, s.clean_text, s.dataset_text_field,
          s.target_field, s.label_field, s.label_mask_field, s.label_pattern, s.prompt_format,
          s.chat_template, s.chat_template_kwargs, s.train_on, s.max_length, s.max_target_length,
          s.long_rows, s.skip_bad_rows, s.num_labels.value_or(0), s.class_names, s.language,
          s.speech_task, s.problem_type, s.source_prefix, s.suppress_tokens,
          s.max_samples.value_or(0), source.files.size());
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

}  // namespace

uint64_t cache_key(const Context& context, const SourceFiles& source, std::string_view encoder) {
  return key_of(context, source, encoder, Files::Read);
}

uint64_t stamp_of_source(const Context& context, const SourceFiles& source) {
  return key_of(context, source, "", Files::Stamped);
}

uint64_t stamp_of(const Path& file) {
  struct stat facts {};
  if (::stat(file.c_str(), &facts) != 0) return 0;
  return hash_text(fmt::format("{} {} {} {}", facts.st_ino, facts.st_size, facts.st_mtim.tv_sec,
                               facts.st_mtim.tv_nsec));
}

}  // namespace shardtune::data
