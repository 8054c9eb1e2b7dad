#pragma once
// The stored tensors of a Hugging Face folder, whatever its files' format. All const calls are
// safe from several threads.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "core/shape.h"
#include "io/tensor.h"
#include "quant/packed.h"
#include "quant/slab.h"

namespace shardtune {

struct StoredTensor {
  std::string name;  // as the file has it
  Path file;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;

  int64_t elements() const { return element_count(shape); }
};

class WeightStore {
 public:
  // Reads headers alone. Refuses missing, truncated and malformed files.
  explicit WeightStore(const Path& folder);
  WeightStore(WeightStore&&) noexcept;
  ~WeightStore();

  const Path& folder() const;
  // Whether its settings name a quantization, which then is the only one.
  bool is_quantized() const;
  // Sorted by name.
  const std::vector<StoredTensor>& tensors() const;
  // Takes transformers' in-memory name, and allows for a missing base prefix and older spellings.
  // Null if there is no such tensor.
  const StoredTensor* find(std::string_view name) const;
  // The same name as this folder would spell it, whether or not it has the tensor.
  std::string spelling_of(std::string_view name) const;
  // Copies part of a tensor's row-major bytes. The file's pages are not kept resident.
  void read(const StoredTensor& tensor, int64_t first_byte, int64_t bytes, void* out) const;
  // The same for whole elements that will be computed with. Both refuse NaN and infinity.
  void read_values(const StoredTensor& tensor, int64_t first_byte, int64_t bytes, void* out) const;
  std::vector<float> read_floats(const StoredTensor& tensor, Slab slab = {}) const;

  // For a linear that is stored quantized: the layout that it is imported into. Refuses
  // tensors that contradict the folder's settings or these sizes. With a slab, `module` names the
  // fused tensor.
  std::optional<PackedLayout> packed_layout(std::string_view module, int64_t out_features,
                                            int64_t in_features, Slab slab = {}) const;
  // Writes packed_bytes(layout) bytes of host memory.
  void import_packed(std::string_view module, const PackedLayout& layout, std::byte* out,
                     Slab slab = {}) const;

  // From now on `tensor` is read in place of the stored one of its name, if there is one. It
  // invalidates what `find` has returned.
  void replace(NamedTensor tensor);

  // Tells models apart without reading them whole, and is the same for a copy of the folder. It
  // covers the files alone.
  uint64_t fingerprint() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune
