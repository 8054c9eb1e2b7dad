// LoRA's products with a stored matrix.

#include "backend/cuda/plain_thin_product.cuh"
#include "backend/cuda/thin_product.cuh"

namespace shardtune::cuda {
namespace {

struct Stored {
  static constexpr int kWarps = 8;
  static constexpr int kStages = 4;
  static constexpr int kOutputs = 0;
  Matrix inputs[1];

  // Clears the elements past an odd width.
  template <typename T>
  __device__ void compute(thin::Piece<T> (&x)[1], const thin::Place& place) const {
    if (place.cols % kVector == 0) return;
    thin::for_each_word([&](int v, int w) {
      const int kept = place.cols - place.first_col - thin::col_of(v) - 2 * w;
      x[0][v].words[w] &= kept > 1 ? 0xffffffffU : kept > 0 ? 0xffffU : 0;
    });
  }

  __device__ float at(int64_t row, int col) const { return *element<float>(inputs[0], row, col); }
};

template <thin::Role kRole>
void pass_over(Stream stream, Matrix x, const std::vector<ThinTile>& tiles, Matrix thin_out) {
  ST_ASSERT(starts_on_vectors(x));
  if (tiles.empty()) return;
  if (x.dtype == DType::F32) return run_plain_thin_pass(stream, tiles, Stored{{x}}, x.rows);
  const auto run = [&]<typename Job>(Job) {
    run_thin_pass<Job>(stream, in_jobs_of(Job::kCount, tiles), Stored{{x}}, thin_out);
  };
  const int longest = longest_job(tiles);
  if (longest == 1) return run(thin::Roles<kRole>());
  // More would not fit in the registers with both products, or in Turing's shared memory.
  if constexpr (!kRole.projects || !kRole.accumulates) {
    const bool has_room = current_card().code_version >= kAmpere;
    if (has_room && longest == 3) return run(thin::Roles<kRole, kRole, kRole>());
    if (has_room && longest > 3) return run(thin::Four<kRole>());
  }
  run(thin::Roles<kRole, kRole>());
}

}  // namespace

void lora_down(Stream stream, Matrix x, LinearParts parts, Matrix thin) {
  pass_over<thin::kProject>(stream, x, tiles_of_a(parts, {}, thin), thin);
}

void lora_up_backward(Stream stream, Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin) {
  pass_over<thin::Role{true, true}>(stream, dy, tiles_of_b(parts, thin, d_thin), d_thin);
}

void lora_down_backward(Stream stream, Matrix x, LinearParts parts, Matrix d_thin) {
  pass_over<thin::kAccumulate>(stream, x, tiles_of_a(parts, d_thin, {}), {});
}

}  // namespace shardtune::cuda
