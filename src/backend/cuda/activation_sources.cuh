#pragma once
// Each direction of an activation as a Source of thin_product.cuh, so that one definition serves
// alone, fused with LoRA, and in FP8.
//
// With kFactors = 2 the inputs are x and a multiplier, which may be absent. With 1 there is no room
// for one, which leaves registers and shared memory for more blocks.

#include "backend/cuda/activation.cuh"
#include "backend/cuda/thin_product.cuh"

namespace shardtune::cuda::activations {

// Applies a source's rule to each vector. The kind is chosen outside, so that its code is one run.
template <typename Source, typename T, int kInputs>
__device__ void apply_to_pieces(const Source& source, thin::Piece<T> (&pieces)[kInputs]) {
  with_activation(source.kind, [&]<Activation kKind>() {
#pragma unroll
    for (int v = 0; v < thin::kLaneVectors; ++v) {
      Packed8<T> vectors[kInputs];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) vectors[i] = pieces[i][v];
      source.template apply<kKind>(vectors);
#pragma unroll
      for (int i = 0; i < kInputs; ++i) pieces[i][v] = vectors[i];
    }
  });
}

// The same for one vector of each input, read from memory.
template <typename Source, typename T, int kInputs>
__device__ void apply_at(const Source& source, int64_t row, int col, Packed8<T> (&x)[kInputs]) {
#pragma unroll
  for (int i = 0; i < kInputs; ++i) {
    const Matrix& input = source.inputs[i];
    x[i] = input.data ? load_packed(element<T>(input, row, col)) : Packed8<T>{};
  }
  with_activation(source.kind, [&]<Activation kKind>() { source.template apply<kKind>(x); });
}

template <typename Source, typename T, int kInputs>
__device__ void apply_and_store(const Source& source, thin::Piece<T> (&pieces)[kInputs],
                                const thin::Place& place) {
  apply_to_pieces(source, pieces);
#pragma unroll
  for (int v = 0; v < thin::kLaneVectors; ++v) {
#pragma unroll
    for (int i = 0; i < Source::kOutputs; ++i) {
      const Matrix& output = source.outputs[i];
      if (output.data && place.has(v)) store_packed(place.in<T>(output, v), pieces[i][v]);
    }
  }
}

// The multiplier, or ones if there is none.
template <typename T>
__device__ Floats8 or_ones(const Matrix& matrix, Packed8<T> loaded) {
  const Packed8<T> ones = pack8<T>({1, 1, 1, 1, 1, 1, 1, 1});
#pragma unroll
  for (int w = 0; w < 2 * static_cast<int>(sizeof(T)); ++w)
    loaded.words[w] = matrix.data ? loaded.words[w] : ones.words[w];
  return unpack8(loaded);
}

// From the factors to the output.
template <int kFactors>
struct Forward {
  static constexpr int kWarps = 4;
  static constexpr int kStages = kFactors == 1 ? 4 : 3;
  static constexpr int kInputs = kFactors;
  static constexpr int kOutputs = 1;
  Activation kind;
  Matrix inputs[kInputs];
  Matrix outputs[kOutputs];

  template <Activation kKind, typename T>
  __device__ void apply(Packed8<T> (&x)[kInputs]) const {
    Floats8 value;
    Floats8 unused;
    evaluate_each<kKind>(unpack8(x[0]), value, unused);
    if constexpr (kFactors == 2) value = value * or_ones(inputs[1], x[1]);
    x[0] = pack8<T>(value);
  }
  template <typename T>
  __device__ void compute(thin::Piece<T> (&x)[kInputs], const thin::Place& place) const {
    apply_and_store(*this, x, place);
  }
};

// From the factors and d_out to the factors' gradients and the forward pass's output.
template <int kFactors>
struct Backward {
  static constexpr int kWarps = 4;
  static constexpr int kStages = 3;
  static constexpr int kInputs = kFactors + 1;
  static constexpr int kOutputs = kFactors;
  Activation kind;
  Matrix inputs[kInputs];
  Matrix outputs[kOutputs];

  template <Activation kKind, typename T>
  __device__ void apply(Packed8<T> (&x)[kInputs]) const {
    Floats8 value;
    Floats8 slope;
    evaluate_each<kKind>(unpack8(x[0]), value, slope);
    const Floats8 d_out = unpack8(x[kFactors]);
    if constexpr (kFactors == 2) {
      const Floats8 multiplier = or_ones(inputs[1], x[1]);
      x[1] = pack8<T>(d_out * value);
      slope = slope * multiplier;
      value = value * multiplier;
    }
    x[0] = pack8<T>(d_out * slope);
    x[kFactors] = pack8<T>(value);
  }
  template <typename T>
  __device__ void compute(thin::Piece<T> (&x)[kInputs], const thin::Place& place) const {
    apply_and_store(*this, x, place);
  }
};

// The backward pass's work on A of the next linear, and on B of the one that gave a factor.
template <int kFactors>
inline constexpr thin::Role kOfNext{.accumulates = true, .operand = kFactors};
inline constexpr thin::Role kOfX{.projects = true, .accumulates = true, .operand = 0};
inline constexpr thin::Role kOfMultiplier{.projects = true, .accumulates = true, .operand = 1};
using BothSides = thin::Roles<kOfNext<2>, kOfX, kOfMultiplier>;
using BothSidesOfX = thin::Roles<kOfNext<1>, kOfX>;

// One job of those: the next linear's tile, and then the previous ones'.
inline std::vector<ThinTile> tiles_on_both_sides(const ActivationBackwardArgs& args, int length) {
  std::vector<ThinTile> tiles = in_jobs_of(1, tiles_of_a({args.next, 1}, args.d_thin, {}));
  for (const ThinTile& tile : tiles_of_b(args.previous, args.previous_thin, args.previous_d_thin))
    tiles.push_back(tile);
  ST_ASSERT(tiles.size() == 1 + args.previous.size());
  tiles.resize(length);
  return tiles;
}

}  // namespace shardtune::cuda::activations
