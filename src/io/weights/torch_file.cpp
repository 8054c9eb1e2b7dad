#include "io/weights/torch_file.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "core/math.h"
#include "io/weights/pickle.h"
#include "io/weights/zip_index.h"

namespace shardtune {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr size_t kMaxNameBytes = 1024;
constexpr int64_t kMaxRepeatedBytes = 64 * kMiB;  // of a view that is larger than its storage

// The storage types come first, in the order of DType.
const std::vector<std::string_view>& allowed_globals() {
  static const std::vector<std::string_view> names = {
      "torch.FloatStorage",     "torch.BFloat16Storage", "torch.HalfStorage",
      "torch.DoubleStorage",    "torch.LongStorage",     "torch.IntStorage",
      "torch.ShortStorage",     "torch.CharStorage",     "torch.ByteStorage",
      "torch.BoolStorage",      kRebuildTensor,          kRebuildParameter,
      "collections.OrderedDict"};
  return names;
}

// A tensor as the pickle has it: a window on a storage that others may share.
struct View {
  TensorRecord record;
  std::string_view storage;
  int64_t first_element = 0;
};

class StateDict {
 public:
  explicit StateDict(ByteReader& reader) : reader_(reader) {
    const Pickle pickle(reader, allowed_globals());
    const auto& items = pickle.root().items;
    for (size_t i = 0; pickle.root().kind == Kind::Dictionary && i < items.size(); i += 2) {
      if (items[i + 1]->kind == Kind::Call) add_tensor(text_of(*items[i]), items[i + 1]);
    }
    if (views_.empty()) {
      refuse("{}: it is no state dict: it does not map names to tensors", reader.source());
    }
  }

  // A legacy file gives each storage's length in elements, but not their type.
  int64_t element_bytes(std::string_view storage) const {
    const auto found = storage_types_.find(storage);
    if (found == storage_types_.end()) reader_.refuse_damage("no tensor uses one of its storages");
    return size_of(found->second);
  }

  // `storages` are views of `contents`.
  std::vector<TensorRecord> place(const std::map<std::string_view, std::string_view>& storages,
                                  std::string_view contents) const {
    std::vector<TensorRecord> records;
    for (const auto& [name, view] : views_) {
      const auto storage = storages.find(view.storage);
      if (storage == storages.end() || !fits(view, std::ssize(storage->second))) {
        reader_.refuse_damage(fmt::format("the data of {} is missing", name));
      }
      TensorRecord& record = records.emplace_back(view.record);
      record.offset =
          storage->second.data() - contents.data() + view.first_element * size_of(record.dtype);
      if (is_row_major(record)) record.strides.clear();
    }
    return records;
  }

 private:
  void add_tensor(std::string_view name, const PickleValue* call) {
    if (call->text == kRebuildParameter) call = items_of(*call->items[0], 1)[0];
    expect(call->kind == Kind::Call && call->text == kRebuildTensor);
    // Storage, offset, shape, strides, requires_grad, hooks; then flags such as "negated".
    const auto& arguments = items_of(*call->items[0], 4);
    expect(arguments[0]->kind == Kind::Persistent && arguments[1]->kind == Kind::Integer);
    expect(arguments.size() < 7 || arguments[6]->items.empty());
    // "storage", type, key, device, length; in legacy files, then a window that we do not take.
    const auto& id = items_of(*arguments[0]->items[0], 5);
    expect(id.size() == 5 || id[5]->kind == Kind::Other);
    const auto type = std::ranges::find(allowed_globals(), id[1]->text) - allowed_globals().begin();
    expect(type <= static_cast<int>(DType::Bool));

    View view{.record = {.name = std::string(name),
                         .dtype = static_cast<DType>(type),
                         .shape = integers_of(*arguments[2]),
                         .strides = integers_of(*arguments[3])},
              .storage = text_of(*id[2]),
              .first_element = arguments[1]->integer};
    expect(is_plausible_shape(view.record.shape) &&
           view.record.strides.size() == view.record.shape.size());
    storage_types_[view.storage] = view.record.dtype;
    views_[name] = std::move(view);
  }

  static bool fits(const View& view, int64_t storage_bytes) {
    const TensorRecord& record = view.record;
    int64_t room = storage_bytes / size_of(record.dtype);
    if (view.first_element < 0 || view.first_element > room) return false;
    if (record.bytes() == 0) return true;
    room -= view.first_element + 1;
    for (size_t axis = 0; axis < record.shape.size() && room >= 0; ++axis) {
      const int64_t steps = record.shape[axis] - 1;
      if (steps == 0) continue;
      if (record.strides[axis] < 0 || record.strides[axis] > room / steps) return false;
      room -= steps * record.strides[axis];
    }
    return room >= 0 && record.bytes() <= std::max(storage_bytes, kMaxRepeatedBytes);
  }

  static bool is_row_major(const TensorRecord& record) {
    int64_t expected = 1;
    for (size_t axis = record.shape.size(); axis-- > 0; expected *= record.shape[axis]) {
      if (record.shape[axis] > 1 && record.strides[axis] != expected) return record.bytes() == 0;
    }
    return true;
  }

  void expect(bool condition) const {
    if (!condition) reader_.refuse_damage("a tensor's description is malformed");
  }

  const std::vector<PickleValue*>& items_of(const PickleValue& value, size_t at_least) const {
    expect(value.kind == Kind::Sequence && value.items.size() >= at_least &&
           value.items.size() <= 16);
    return value.items;
  }

  std::string_view text_of(const PickleValue& value) const {
    expect(value.kind == Kind::Text && value.text.size() <= kMaxNameBytes);
    return value.text;
  }

  std::vector<int64_t> integers_of(const PickleValue& value) const {
    std::vector<int64_t> integers;
    for (const PickleValue* item : items_of(value, 0)) {
      expect(item->kind == Kind::Integer);
      integers.push_back(item->integer);
    }
    return integers;
  }

  ByteReader reader_;
  std::map<std::string_view, View> views_;
  std::map<std::string_view, DType> storage_types_;
};

// <root>/data.pkl, and each storage in <root>/data/<key>.
std::vector<TensorRecord> parse_zip(std::string_view contents, std::string_view source) {
  std::string_view pickle;
  std::map<std::string_view, std::string_view> storages;
  for (const auto& [path, member] : index_zip(contents, source)) {
    const std::string_view name = path.substr(path.find('/') + 1);
    if (name == "data.pkl") pickle = member;
    if (name.starts_with("data/")) storages[name.substr(5)] = member;
    if (name == "byteorder" && member != "little") {
      refuse("{}: it was saved on a big-endian machine; use a safetensors copy", source);
    }
  }
  ByteReader reader(pickle, source);
  return StateDict(reader).place(storages, contents);
}

// Pickles of a magic number, a version, the system's traits, the state dict and its storages' keys;
// then the storages in that order.
std::vector<TensorRecord> parse_legacy(std::string_view contents, std::string_view source) {
  ByteReader reader(contents, source);
  for (int i = 0; i < 3; ++i) const Pickle skipped(reader, allowed_globals());
  const StateDict state(reader);
  const Pickle keys(reader, allowed_globals());
  std::map<std::string_view, std::string_view> storages;
  for (const PickleValue* key : keys.root().items) {
    const uint64_t elements = std::min<uint64_t>(reader.read<uint64_t>(), contents.size());
    storages[key->text] = reader.take(elements * state.element_bytes(key->text));
  }
  return state.place(storages, contents);
}

}  // namespace

std::vector<TensorRecord> parse_torch_file(std::string_view contents, std::string_view source) {
  if (contents.starts_with("PK\3\4")) return parse_zip(contents, source);
  if (contents.substr(0, 32).find(kLegacyMagic) != std::string_view::npos) {
    return parse_legacy(contents, source);
  }
  refuse("{}: it is not a file of PyTorch tensors; download or copy it again", source);
}

}  // namespace shardtune
