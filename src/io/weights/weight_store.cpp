#include "io/weights/weight_store.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/hash.h"
#include "core/json.h"
#include "io/weights/stored_quantization.h"
#include "io/weights/tensor_file.h"
#include "io/weights/text_model.h"
#include "io/weights/weight_files.h"
#include "quant/importer.h"

namespace shardtune {
namespace {

struct Location {
  const TensorFile* file;
  const TensorRecord* record;
};

class StoredModule final : public ModuleTensors {
 public:
  StoredModule(const WeightStore& store, std::string_view module, Slab slab)
      : store_(store), module_(module), slab_(slab) {}

  std::optional<TensorForm> find(std::string_view suffix) const override {
    const StoredTensor* stored = tensor(suffix);
    if (stored == nullptr) return std::nullopt;
    std::vector<int64_t> shape = stored->shape;
    if (slab_ && shape.size() > 1 && shape[0] * shape[1] % slab_.count == 0) {
      shape[1] = shape[0] * shape[1] / slab_.count;
      shape.erase(shape.begin());
    }
    return TensorForm{stored->dtype, shape};
  }

  void read(std::string_view suffix, void* out) const override {
    const StoredTensor* stored = tensor(suffix);
    ST_ASSERT(stored != nullptr);
    const int64_t bytes = find(suffix)->bytes();
    store_.read(*stored, slab_.index * bytes, bytes, out);
  }

  std::string where() const override {
    return fmt::format("{}: {}", store_.folder().string(), module_);
  }

 private:
  const StoredTensor* tensor(std::string_view suffix) const {
    if (!slab_) return store_.find(fmt::format("{}.{}", module_, suffix));
    // A fused tensor is a "weight" itself, and what goes with it has its name in front.
    const bool of_weight = suffix.starts_with("weight");
    return store_.find(fmt::format(
        "{}{}", module_, of_weight ? std::string(suffix.substr(6)) : fmt::format("_{}", suffix)));
  }

  const WeightStore& store_;
  std::string_view module_;
  Slab slab_;
};

// A name as older checkpoints of BERT's kind have it.
std::string older_spelling(std::string_view name) {
  for (const auto& [now, then] :
       {std::pair<std::string_view, std::string_view>{"weight", "gamma"}, {"bias", "beta"}}) {
    if (name.ends_with(fmt::format("LayerNorm.{}", now))) {
      return fmt::format("{}{}", name.substr(0, name.size() - now.size()), then);
    }
  }
  return std::string(name);
}

uint64_t hash_settings(const Path& config) {
  if (!std::filesystem::exists(config)) return 0;
  const auto json = JsonObject::read(config, Json::Keys::Sorted);
  uint64_t hash = 0;
  for (const std::string& key : json.keys()) {
    if (key.starts_with('_') || key == "transformers_version" || key == "use_cache") continue;
    hash = hash_text(json.text_of(key), hash_text(key, hash));
  }
  return hash;
}

}  // namespace

struct WeightStore::State {
  Path folder;
  std::optional<StoredQuantization> quantization;
  std::deque<TensorFile> files;
  std::vector<StoredTensor> tensors;  // sorted by name
  std::map<std::string, Location> locations;
  std::map<std::string, std::vector<std::byte>> replacements;

  const StoredTensor* find_exactly(std::string_view name) const {
    const auto found = std::ranges::lower_bound(tensors, name, {}, &StoredTensor::name);
    return found != tensors.end() && found->name == name ? &*found : nullptr;
  }

  void open(const WeightFiles& listed) {
    for (const std::string& name : listed.names) {
      const TensorFile& file = files.emplace_back(folder / name);
      for (const TensorRecord& record : file.records()) {
        const auto entry = listed.index.find(record.name);
        if (entry != listed.index.end() && entry->second != name) continue;
        locations[record.name] = {&file, &record};
      }
    }
    for (const auto& [tensor, name] : listed.index) {
      if (!locations.contains(tensor)) {
        refuse(
            "{}: the index puts {} in this file, but it is not there; the shards are of "
            "different models",
            (folder / name).string(), tensor);
      }
    }
    for (const auto& [name, at] : locations) {
      tensors.push_back({name, at.file->path(), at.record->dtype, at.record->shape});
    }
  }
};

WeightStore::WeightStore(const Path& folder) : state_(std::make_unique<State>()) {
  state_->folder = folder;
  state_->quantization = StoredQuantization::read(folder);
  const WeightFiles listed = find_weight_files(
      folder, [&](const std::string& name) { return std::filesystem::exists(folder / name); });
  if (listed.names.empty()) {
    refuse(
        "{}: it has no weights: no model.safetensors or pytorch_model.bin, and no index of "
        "shards. For a benchmark without them, set random_init: true",
        folder.string());
  }
  state_->open(listed);
}

WeightStore::WeightStore(WeightStore&&) noexcept = default;
WeightStore::~WeightStore() = default;

const Path& WeightStore::folder() const { return state_->folder; }
bool WeightStore::is_quantized() const { return state_->quantization.has_value(); }
const std::vector<StoredTensor>& WeightStore::tensors() const { return state_->tensors; }

std::string WeightStore::spelling_of(std::string_view name) const {
  if (state_->find_exactly("language_model.model.embed_tokens.weight") != nullptr)
    return as_one_part(name);
  // A text model that transformers took out of one is saved with the names that it had there.
  constexpr std::string_view kBody = "model.";
  if (name.starts_with(kBody) && !name.starts_with(kTextModel) &&
      state_->find_exactly("model.language_model.embed_tokens.weight") != nullptr) {
    return fmt::format("{}{}", kTextModel, name.substr(kBody.size()));
  }
  return std::string(name);
}

const StoredTensor* WeightStore::find(std::string_view name) const {
  if (const StoredTensor* tensor = state_->find_exactly(spelling_of(name))) return tensor;
  for (const std::string_view path : {name, name.substr(name.find('.') + 1)}) {
    if (const StoredTensor* tensor = state_->find_exactly(path)) return tensor;
    if (const StoredTensor* tensor = state_->find_exactly(older_spelling(path))) return tensor;
  }
  return nullptr;
}

void WeightStore::read(const StoredTensor& tensor, int64_t first_byte, int64_t bytes,
                       void* out) const {
  if (const auto held = state_->replacements.find(tensor.name);
      held != state_->replacements.end()) {
    std::memcpy(out, held->second.data() + first_byte, bytes);
    return;
  }
  const Location& at = state_->locations.at(tensor.name);
  at.file->read(*at.record, first_byte, bytes, out);
}

void WeightStore::read_values(const StoredTensor& tensor, int64_t first_byte, int64_t bytes,
                              void* out) const {
  read(tensor, first_byte, bytes, out);
  if (all_finite(out, tensor.dtype, bytes / size_of(tensor.dtype))) return;
  refuse("{}: {} holds NaN or infinite values, so the model is damaged", tensor.file.string(),
         tensor.name);
}

std::vector<float> WeightStore::read_floats(const StoredTensor& tensor, Slab slab) const {
  const int64_t width = size_of(tensor.dtype);
  const int64_t elements = tensor.elements() / (slab ? slab.count : 1);
  std::vector<float> values(elements);
  std::vector<std::byte> piece(std::min(kMiB, elements) * width);
  for (int64_t first = 0; first < elements; first += kMiB) {
    const int64_t count = std::min(kMiB, elements - first);
    read_values(tensor, (slab.index * elements + first) * width, count * width, piece.data());
    to_float(piece.data(), tensor.dtype, count, values.data() + first);
  }
  return values;
}

std::optional<PackedLayout> WeightStore::packed_layout(std::string_view module,
                                                       int64_t out_features, int64_t in_features,
                                                       Slab slab) const {
  const StoredModule tensors(*this, module, slab);
  if (!tensors.are_quantized()) return std::nullopt;
  if (!state_->quantization) {
    refuse("{} is stored quantized, but config.json has no quantization_config that says how",
           tensors.where());
  }
  return state_->quantization->importer_for(module)->check(tensors, out_features, in_features);
}

void WeightStore::import_packed(std::string_view module, const PackedLayout& layout, std::byte* out,
                                Slab slab) const {
  ST_ASSERT(packed_layout(module, layout.rows, layout.cols, slab) == layout);
  state_->quantization->importer_for(module)->import(StoredModule(*this, module, slab), layout,
                                                     out);
}

void WeightStore::replace(NamedTensor tensor) {
  std::vector<StoredTensor>& tensors = state_->tensors;
  if (const StoredTensor* stored = find(tensor.name)) tensor.name = stored->name;
  std::erase_if(tensors, [&](const StoredTensor& stored) { return stored.name == tensor.name; });
  tensors.insert(std::ranges::lower_bound(tensors, tensor.name, {}, &StoredTensor::name),
                 {tensor.name, "the adapter", tensor.dtype, tensor.shape});
  state_->replacements[tensor.name] = std::move(tensor.bytes);
}

// Checkpoints hold this number, so what goes into it must never change.
uint64_t WeightStore::fingerprint() const {
  uint64_t hash = hash_settings(folder() / "config.json");
  std::array<std::byte, 4 * kKiB> sample{};
  for (const auto& [name, at] : state_->locations) {
    const TensorRecord& tensor = *at.record;
    hash = hash_text(
        fmt::format("{} {} {}", name, name_of(tensor.dtype), format_shape(tensor.shape)), hash);
    const int64_t count = std::min(tensor.bytes(), std::ssize(sample));
    at.file->read(tensor, (tensor.bytes() - count) / 2, count, sample.data());
    hash = hash_bytes(sample.data(), count, hash);
  }
  return hash;
}

}  // namespace shardtune
