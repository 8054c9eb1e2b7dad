#include "runtime/engine/loader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <future>
#include <utility>

#include "backend/carver.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/shape.h"
#include "io/weights/weight_store.h"
#include "plan/programs.h"
#include "quant/dense.h"
#include "quant/quantize.h"
#include "runtime/engine/stored_weights.h"
#include "runtime/engine/uploader.h"

namespace shardtune {
namespace {

// One thread copies from the page cache at a few GB/s, far below what the bus takes.
constexpr int64_t kBytesPerReader = 8 * kMiB;

bool is_made_on_load(const PackedLayout& layout) {
  return std::ranges::any_of(
      std::array{Quantization::Nf4, Quantization::Fp4, Quantization::Int8}, [&](Quantization kind) {
        return layout.format == Format::Dense ||
               layout ==
                   layout_for(kind, layout.double_quant, layout.rows, layout.cols, layout.dtype);
      });
}

class Packer {
 public:
  Packer(Backend& backend, Workspace staging, const EngineOptions& options)
      : backend_(backend),
        staging_(staging),
        options_(options),
        uploader_(backend, std::min(kLargestLoadBytes, staging.bytes), kLoadsInFlight) {}

  void pack(const Weight& weight, std::byte* to) {
    try {
      pack_by_kind(weight, to);
    } catch (const InputError& error) {
      refuse("{}: {}", weight.name, error.what());
    }
  }

 private:
  void pack_by_kind(const Weight& weight, std::byte* to) {
    const WeightStore* store = weight.source.empty() ? nullptr : options_.store;
    if (store != nullptr && stored_packing(*store, weight)) return import_packed(weight, to);

    const StoredTensor* stored = store != nullptr ? store->find(weight.source) : nullptr;
    const bool is_plain = !weight.transform &&
                          (weight.role == WeightRole::Matrix || weight.role == WeightRole::Table);
    if (stored == nullptr && is_plain) return pack_random(weight, to);
    if (stored != nullptr && is_plain && !weight.transposed && stored->dtype != DType::F64) {
      const int64_t start = weight.slab.index * weight.elements() * size_of(stored->dtype);
      return pack_pieces(weight, stored->dtype, to,
                         [&](int64_t first_byte, int64_t bytes, std::byte* out) {
                           read_in_parallel(*stored, start + first_byte, bytes, out);
                         });
    }

    std::vector<float> values =
        stored != nullptr ? store->read_floats(*stored, weight.slab) : initial_values(weight);
    if (weight.transform) values = weight.transform(values);
    if (weight.transposed) values = transposed(values, weight.layout.cols, weight.layout.rows);
    ST_ASSERT(std::ssize(values) == weight.elements());
    pack_pieces(weight, DType::F32, to, copy_from(values.data()));
  }

  using Read = std::function<void(int64_t first_byte, int64_t bytes, std::byte* out)>;

  static Read copy_from(const void* host) {
    return [host](int64_t first_byte, int64_t bytes, std::byte* out) {
      std::memcpy(out, static_cast<const std::byte*>(host) + first_byte, bytes);
    };
  }

  uint64_t key_of(const Weight& weight) const {
    return hash_text(weight.source.empty() || weight.slab ? weight.name : weight.source,
                     options_.seed);
  }

  std::vector<float> initial_values(const Weight& weight) const {
    std::vector<float> values(element_count(weight.shape),
                              weight.role == WeightRole::Gain ? 1.0F : 0.0F);
    const uint64_t key = key_of(weight);
    for (size_t index = 0; index < values.size(); ++index) {
      if (weight.transform) values[index] = options_.initializer_range * random_normal(key, index);
      if (weight.start) values[index] = weight.start(key, static_cast<int64_t>(index));
    }
    return values;
  }

  void read_in_parallel(const StoredTensor& tensor, int64_t first_byte, int64_t bytes,
                        std::byte* out) const {
    const auto read_share = [&](int64_t start) {
      options_.store->read_values(tensor, first_byte + start,
                                  std::min(kBytesPerReader, bytes - start), out + start);
    };
    std::vector<std::future<void>> helpers;
    if (backend_.target().kind == DeviceKind::Cpu)
      return options_.store->read_values(tensor, first_byte, bytes, out);
    for (int64_t start = kBytesPerReader; start < bytes; start += kBytesPerReader) {
      helpers.push_back(std::async(std::launch::async, read_share, start));
    }
    read_share(0);
    for (std::future<void>& helper : helpers) helper.get();
  }

  void upload(std::byte* to, int64_t first_byte, int64_t bytes, const Read& read) {
    for (int64_t done = 0; done < bytes; done += uploader_.slot_bytes()) {
      const int64_t count = std::min(uploader_.slot_bytes(), bytes - done);
      uploader_.send(to + done, count,
                     [&](std::byte* host) { read(first_byte + done, count, host); });
    }
  }

  // Calls `stage` to put each run of rows on the device, and packs it.
  void for_each_piece(const Weight& weight, DType dtype, std::byte* to,
                      const std::function<void(Matrix piece, int64_t first_row)>& stage) {
    const int64_t step = rows_per_load(weight.layout);
    for (int64_t first = 0; first < weight.layout.rows; first += step) {
      PackedLayout layout = weight.layout;
      layout.rows = std::min(step, layout.rows - first);
      Carver carver(staging_);
      const Matrix piece = carver.take_matrix(dtype, layout.rows, layout.cols, layout.cols);
      stage(piece, first);
      backend_.quantize(piece, layout, to, carver.take_bytes(quantize_workspace_bytes(layout)));
      to += packed_bytes(layout);
    }
  }

  void pack_pieces(const Weight& weight, DType dtype, std::byte* to, const Read& read) {
    const int64_t row_bytes = weight.layout.cols * size_of(dtype);
    for_each_piece(weight, dtype, to, [&](Matrix piece, int64_t first_row) {
      upload(piece.as<std::byte>(), first_row * row_bytes, piece.rows * row_bytes, read);
    });
  }

  void pack_random(const Weight& weight, std::byte* to) {
    if (!is_made_on_load(weight.layout)) {
      refuse(
          "random_init cannot make weights in this stored format; remove quantization_config from "
          "config.json");
    }
    for_each_piece(weight, DType::F32, to, [&](Matrix piece, int64_t first_row) {
      backend_.fill_normal(piece, options_.initializer_range,
                           random_bits(key_of(weight), first_row));
    });
  }

  void import_packed(const Weight& weight, std::byte* to) {
    std::vector<std::byte> packed(packed_bytes(weight.layout));
    options_.store->import_packed(module_of(weight), weight.layout, packed.data(), weight.slab);
    upload(to, 0, std::ssize(packed), copy_from(packed.data()));
  }

  Backend& backend_;
  Workspace staging_;
  const EngineOptions& options_;
  Uploader uploader_;
};

// Collective. `whole` has room for a gathered unit.
void derive_weights(Backend& backend, const std::vector<Weight>& weights, WeightMemory& memory,
                    std::byte* whole) {
  int gathered = -1;
  for (WeightId id = 0; id < std::ssize(weights); ++id) {
    const std::optional<Derivation>& derivation = weights[id].derivation;
    if (!derivation) continue;
    const int unit = memory.shards().unit_of[derivation->from];
    if (memory.shards().units[unit].sharded && std::exchange(gathered, unit) != unit)
      memory.gather(unit, whole);
    derivation->fill(
        backend, memory.weight(derivation->from, whole),
        reinterpret_cast<float*>(const_cast<std::byte*>(memory.weight(id, nullptr).data)));
  }
}

}  // namespace

void load_weights(Backend& backend, const std::vector<Weight>& weights, WeightMemory& memory,
                  Workspace arena, const EngineOptions& options) {
  const ShardLayout& shards = memory.shards();
  Carver carver(arena);
  Packer packer(backend, carver.take_bytes(staging_bytes(weights)), options);
  std::byte* whole = arena.data + carver.used();

  int loaded = 0;
  const auto pack_unit = [&](int unit, std::byte* to, int stands_for) {
    for (const WeightId id : shards.units[unit].weights)
      packer.pack(weights[id], to + shards.offset_of[id]);
    loaded += stands_for;
    if (options.on_progress) options.on_progress(loaded / static_cast<double>(shards.units.size()));
  };
  std::vector<int> sharded;
  for (int unit = 0; unit < std::ssize(shards.units); ++unit) {
    if (memory.holds_part(unit)) {
      sharded.push_back(unit);
    } else {
      pack_unit(unit, memory.unit_data(unit), 1);
    }
  }

  Communicator& group = memory.shard_group();
  for (int first = 0; first < std::ssize(sharded); first += group.size()) {
    const int turns = std::min(group.size(), static_cast<int>(sharded.size()) - first);
    if (group.rank() < turns) pack_unit(sharded[first + group.rank()], whole, turns);
    for (int root = 0; root < turns; ++root) {
      const int unit = sharded[first + root];
      group.scatter(whole, memory.unit_data(unit), shards.units[unit].part_bytes(group.size()),
                    root);
    }
  }

  for (WeightId id = 0; id < std::ssize(weights); ++id) {
    if (weights[id].trainable) {
      packer.pack(weights[id], reinterpret_cast<std::byte*>(memory.parameter(id)));
    }
  }
  derive_weights(backend, weights, memory, whole);
  backend.synchronize();
}

}  // namespace shardtune
