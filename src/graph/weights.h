#pragma once
// The tensors of a model: frozen ones, adapters, and modules that are trained whole.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "quant/packed.h"
#include "quant/slab.h"

namespace shardtune {

class Kernels;

using WeightId = int32_t;
inline constexpr WeightId kNoWeight = -1;
inline constexpr int kNoBlock = -1;

enum class WeightRole : uint8_t { Matrix, Bias, Gain, Table, LoraA, LoraB, Magnitude, TokenRows };

// Turns a stored tensor into the one that kernels read. A constant has none to start from.
using WeightTransform = std::function<std::vector<float>(const std::vector<float>& stored)>;

// The first value of element `index`, for a weight that no file holds. `key` follows from the seed.
using WeightStart = std::function<float(uint64_t key, int64_t index)>;

// First values that follow from a frozen weight as it is held, and so are made on the device.
struct Derivation {
  WeightId from = kNoWeight;
  std::function<void(Kernels&, const PackedMatrix& from, float* values)> fill;
};

// Where a matrix stands among a module of experts.
struct ExpertPart {
  std::string module;
  int64_t expert = 0;
  int64_t first_row = 0;       // of the expert's outputs
  double share_of_tokens = 1;  // that it multiplies, on average
};

struct Weight {
  // As transformers names it in memory, or PEFT after "base_model.model.".
  std::string name;
  // The stored tensor that it starts from: itself, or what it is tied to. Empty if there is none.
  std::string source;
  WeightRole role = WeightRole::Matrix;
  std::vector<int64_t> shape;  // as stored
  bool transposed = false;     // stored [in, out], as GPT-2 does; held [out, in] all the same
  WeightTransform transform;
  WeightStart start;
  PackedLayout layout;  // as held; Dense f32 if trainable. A vector is one row.
  bool trainable = false;
  // The reference model's frozen copy of a trainable weight. Every rank holds it whole.
  bool of_reference = false;
  bool may_be_new = false;  // a classifier's head, which the base model need not have
  int block = kNoBlock;
  Slab slab;  // of the stored tensor
  std::optional<ExpertPart> of_expert;
  std::optional<Derivation> derivation;

  int64_t elements() const { return layout.rows * layout.cols; }
};

// Where the trainable weights lie in the flat buffers of parameters, gradients and moments.
// Offsets and counts are in elements, and multiples of kMomentBlock; the gaps hold zeros.
struct ParameterLayout {
  struct Slot {
    WeightId weight = kNoWeight;
    int64_t offset = 0;
  };
  // A run of slots that an optimizer treats alike.
  struct Group {
    int64_t offset = 0;
    int64_t count = 0;
    bool decays = false;  // as in transformers: all but biases and norms
    bool small = false;   // under 4,096 elements each, which 8-bit optimizers keep in f32
  };
  std::vector<Slot> slots;
  std::vector<Group> groups;
  int64_t count = 0;

  // The loss sum follows the last gradient, and is reduced like one.
  int64_t loss_offset() const { return count; }
};

ParameterLayout lay_out_parameters(const std::vector<Weight>& weights);

}  // namespace shardtune
