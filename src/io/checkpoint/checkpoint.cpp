#include "io/checkpoint/checkpoint.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/output_file.h"
#include "io/checkpoint/hdf5_file.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

// The file opens with a seal, in the space that HDF5 leaves to its users. It covers every byte
// after it, so that damage is found before the library reads anything.
constexpr size_t kSealBytes = 512;
constexpr std::string_view kSealStart = "shardtune checkpoint\nbytes ";
constexpr std::string_view kFilePrefix = "step-";

const std::string kTensors = "adapter/tensors/" + std::string(kPeftPrefix);

std::string seal_of(std::string_view image) {
  std::string seal =
      fmt::format("{}{}\nxxh3 {:016x}\n", kSealStart, kSealBytes + image.size(), hash_text(image));
  seal.resize(kSealBytes, '\0');
  return seal;
}

template <typename T>
T leading_number(std::string_view text, int base = 10) {
  T number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

void check_seal(const Path& file) {
  const MappedFile mapped(file);
  const std::string_view contents = mapped.contents();
  if (contents.size() < kSealBytes || !contents.starts_with(kSealStart)) {
    refuse("{}: it is damaged, or is no shardtune checkpoint", file.string());
  }
  const auto written = leading_number<size_t>(contents.substr(kSealStart.size()));
  if (contents.size() < written) {
    refuse("{}: it is damaged: cut short at {} of {} bytes", file.string(), contents.size(),
           written);
  }
  if (!contents.starts_with(seal_of(contents.substr(kSealBytes)))) {
    refuse("{}: it is damaged: its checksum does not match", file.string());
  }
}

template <typename T>
void add_all(Hdf5Builder& out, const std::string& prefix, const std::map<std::string, T>& values) {
  for (const auto& [name, value] : values) out.add(prefix + name, value);
}

template <typename T>
T read_one(const Hdf5Reader& in, const std::string& path) {
  T value{};
  in.read(path, value);
  return value;
}

template <typename T>
std::map<std::string, T> read_all(const Hdf5Reader& in, const std::string& prefix) {
  std::map<std::string, T> values;
  for (const std::string& name : in.names(prefix)) in.read(prefix + name, values[name]);
  return values;
}

PeftAdapter read_stored_adapter(const Hdf5Reader& in, const Path& file) {
  PeftAdapter adapter{
      .config = parse_lora_config(read_one<std::string>(in, "adapter/config"), file.string()),
      .tensors = in.tensors(kTensors),
      .files = read_all<std::string>(in, "adapter/files/")};
  if (const auto info = read_one<std::string>(in, "adapter/info"); !info.empty()) {
    adapter.info = read_adapter_info(JsonObject::parse(info, file.string()));
  }
  return adapter;
}

std::optional<PeftAdapter> read_stored_reference(const Hdf5Reader& in, const Path& file) {
  std::vector<NamedTensor> tensors = in.tensors("reference/tensors/");
  if (tensors.empty()) return std::nullopt;
  return PeftAdapter{
      .config = parse_lora_config(read_one<std::string>(in, "reference/config"), file.string()),
      .tensors = std::move(tensors)};
}

}  // namespace

void write_checkpoint(const Path& file, const Checkpoint& checkpoint) {
  const PeftAdapter& adapter = checkpoint.adapter;
  std::vector all = {&adapter.tensors, &checkpoint.optimizer};
  if (checkpoint.reference) all.push_back(&checkpoint.reference->tensors);
  // An image that outgrows this takes twice the memory.
  int64_t expected_bytes = 0;
  for (const auto* texts : {&adapter.files, &checkpoint.texts}) {
    for (const auto& [name, text] : *texts) expected_bytes += std::ssize(text);
  }
  for (const auto* tensors : all) {
    for (const NamedTensor& tensor : *tensors) {
      if (!tensor.is_finite())
        fail("{}: not written: {} is not finite", file.string(), tensor.name);
      expected_bytes += std::ssize(tensor.bytes) + 1024;
    }
  }

  Hdf5Builder out(expected_bytes);
  out.add("format_version", kCheckpointFormatVersion);
  out.add("step", checkpoint.step);
  out.add("options", checkpoint.options);
  out.add("data_position/epoch", checkpoint.position.epoch);
  out.add("data_position/examples", checkpoint.position.examples);
  out.add("fingerprints/base", fmt::format("{:016x}", checkpoint.base_fingerprint));
  out.add("fingerprints/data", fmt::format("{:016x}", checkpoint.data_fingerprint));
  out.add("adapter/config", to_json_text(adapter.config));
  out.add("adapter/info", adapter.info ? to_json(*adapter.info).dump(Json::Style::Indented) : "");
  add_all(out, "adapter/files/", adapter.files);
  out.add_tensors(kTensors, adapter.tensors);
  if (checkpoint.reference) {
    out.add("reference/config", to_json_text(checkpoint.reference->config));
    out.add_tensors("reference/tensors/", checkpoint.reference->tensors);
  }
  out.add_tensors("optimizer/", checkpoint.optimizer);
  add_all(out, "trainer/integers/", checkpoint.integers);
  add_all(out, "trainer/numbers/", checkpoint.numbers);
  add_all(out, "trainer/texts/", checkpoint.texts);

  // A folder that cannot be made in mid-run is a failure, which opening the file reports.
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  const std::string_view image = out.image();
  OutputFile output(file);
  output.append(seal_of(image));
  output.append(image);
  output.commit();
}

Checkpoint read_checkpoint(const Path& file) {
  check_seal(file);
  const Hdf5Reader in(file);
  if (const auto version = read_one<int64_t>(in, "format_version");
      version > kCheckpointFormatVersion) {
    refuse("{}: it has format {}, and this release reads up to {}; use a newer shardtune",
           file.string(), version, kCheckpointFormatVersion);
  }
  const auto fingerprint = [&](const char* path) {
    return leading_number<uint64_t>(read_one<std::string>(in, path), 16);
  };
  return {.step = read_one<int64_t>(in, "step"),
          .position = {read_one<int64_t>(in, "data_position/epoch"),
                       read_one<int64_t>(in, "data_position/examples")},
          .adapter = read_stored_adapter(in, file),
          .reference = read_stored_reference(in, file),
          .optimizer = in.tensors("optimizer/"),
          .integers = read_all<int64_t>(in, "trainer/integers/"),
          .numbers = read_all<double>(in, "trainer/numbers/"),
          .texts = read_all<std::string>(in, "trainer/texts/"),
          .options = read_one<std::string>(in, "options"),
          .base_fingerprint = fingerprint("fingerprints/base"),
          .data_fingerprint = fingerprint("fingerprints/data")};
}

Path checkpoint_path(const Path& folder, int64_t step) {
  return folder / fmt::format("{}{:06}.h5", kFilePrefix, step);
}

std::vector<CheckpointFile> list_checkpoints(const Path& folder) {
  std::vector<CheckpointFile> files;
  if (!fs::is_directory(folder)) return files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kFilePrefix)) continue;
    const auto step = leading_number<int64_t>(name.substr(kFilePrefix.size()));
    if (checkpoint_path(folder, step).filename() == name) files.push_back({entry.path(), step});
  }
  std::ranges::sort(files, {}, &CheckpointFile::step);
  return files;
}

std::optional<CheckpointFile> newest_good_checkpoint(const Path& folder) {
  const std::vector<CheckpointFile> files = list_checkpoints(folder);
  if (files.empty()) return std::nullopt;
  for (size_t i = files.size(); i-- > 0;) {
    try {
      check_seal(files[i].path);
      return files[i];
    } catch (const InputError& error) {
      log::warn("{}; passing over it", error.what());
    }
  }
  refuse(
      "{}: no checkpoint here is intact, {} included. Restore one, or start again with "
      "resume_from_checkpoint: none and overwrite_output_dir: true",
      folder.string(), files.back().path.filename().string());
}

void prune_checkpoints(const Path& folder, int64_t limit, int64_t newest_step,
                       std::optional<int64_t> best_step) {
  if (!fs::is_directory(folder)) return;
  const auto remove = [](const Path& file) {
    std::error_code error;
    fs::remove(file, error);
    if (error) log::warn("{}: cannot delete it: {}", file.string(), error.message());
  };
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kFilePrefix) && name.ends_with(kTemporarySuffix)) remove(entry.path());
  }
  if (limit <= 0) return;
  std::vector<CheckpointFile> files = list_checkpoints(folder);
  std::erase_if(files, [&](const CheckpointFile& file) { return file.step > newest_step; });
  int64_t excess = std::ssize(files) - limit;
  for (const CheckpointFile& file : files) {
    if (file.step != newest_step && file.step != best_step && excess-- > 0) remove(file.path);
  }
}

}  // namespace shardtune
