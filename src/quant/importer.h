#pragma once
// Importers copy other tools' quantized linears into our packed layouts, without requantizing.
// Whatever has an importer therefore trains, shards and merges like any other matrix.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "quant/packed.h"
#include "quant/sections.h"

namespace shardtune {

struct TensorForm {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;

  int64_t bytes() const;
};

// The stored tensors of one linear, named by what follows its path: "qweight", "weight.absmax".
class ModuleTensors {
 public:
  virtual ~ModuleTensors() = default;

  virtual std::optional<TensorForm> find(std::string_view suffix) const = 0;
  // Copies all of a tensor's bytes.
  virtual void read(std::string_view suffix, void* out) const = 0;
  // The folder and the module, for messages.
  virtual std::string where() const = 0;

  // Whether they are in any quantized format, rather than a plain floating-point `weight`.
  bool are_quantized() const;

  // All refuse a tensor that is missing or not as described. Any floating type passes for another.
  TensorForm require(std::string_view suffix) const;
  void require(std::string_view suffix, DType dtype, const std::vector<int64_t>& shape) const;
  std::vector<uint8_t> bytes(std::string_view suffix) const;
  std::vector<float> floats(std::string_view suffix) const;
};

class Importer {
 public:
  virtual ~Importer() = default;

  // What the settings imply for a linear with `rows` outputs and `cols` inputs.
  virtual PackedLayout layout(int64_t rows, int64_t cols) const = 0;
  // What the tensors really need. Refuses those that contradict the settings or the sizes.
  virtual PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const = 0;
  // Writes packed_bytes(layout) bytes. `layout` comes from check().
  void import(const ModuleTensors& tensors, const PackedLayout& layout, std::byte* packed) const;

 private:
  // `out` starts as zeros.
  virtual void fill(const ModuleTensors& tensors, const WritableSections& out) const = 0;
};

inline constexpr int64_t kOneGroupPerRow = -1;  // as a group size

// The Affine layout for a group size as settings files give it.
PackedLayout affine_layout(int64_t rows, int64_t cols, int bits, int64_t group_size);

// For act-order, where a tensor names each input's group. Without the setting `key`, which the
// layout follows, such a tensor may be there all the same, but must be in order.
void check_group_index(const ModuleTensors& tensors, std::string_view suffix,
                       const PackedLayout& layout, std::string_view key);
void fill_group_index(const ModuleTensors& tensors, std::string_view suffix,
                      const WritableSections& out);

struct CompressedSettings {
  int bits = 4;
  int64_t group_size = kOneGroupPerRow;
  bool is_packed = true;  // into int32; otherwise a value is an int8
  bool is_symmetric = true;
  bool has_one_scale = false;  // for the whole matrix
  bool act_order = false;
};

// How many rows and columns share a scale; kOneGroupPerRow for all of them.
struct Fp8Settings {
  const char* scale_suffix = nullptr;
  int64_t block_rows = kOneGroupPerRow;
  int64_t block_cols = kOneGroupPerRow;
};

struct GptqSettings {
  // Version 1 files hold each zero point less one, and its two writers undo that differently.
  enum class Zeros : uint8_t {
    AsStored,         // version 2
    PlusOnePerField,  // AutoGPTQ
    PlusOnePerWord,   // GPTQModel: a field of all ones wraps to 0 and carries into the next
  };
  int bits = 4;
  int64_t group_size = kOneGroupPerRow;
  bool act_order = false;
  Zeros zeros = Zeros::PlusOnePerField;
  DType word = DType::I32;
};

std::unique_ptr<Importer> bitsandbytes_4bit_importer(Format format, bool double_quant);
std::unique_ptr<Importer> bitsandbytes_8bit_importer();
std::unique_ptr<Importer> gptq_importer(const GptqSettings& settings);
std::unique_ptr<Importer> marlin_importer(int64_t group_size);
std::unique_ptr<Importer> awq_importer(int64_t group_size);
std::unique_ptr<Importer> compressed_tensors_importer(const CompressedSettings& settings);
std::unique_ptr<Importer> fp8_importer(const Fp8Settings& settings);
std::unique_ptr<Importer> mxfp4_importer();

}  // namespace shardtune
