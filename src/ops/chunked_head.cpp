#include "ops/chunked_head.h"

#include <algorithm>
#include <utility>

#include "backend/carver.h"

namespace shardtune::ops {
namespace {

// Large enough for efficient products on a GPU.
constexpr int64_t kGpuChunkBytes = 256 * kMiB;
constexpr int64_t kCpuChunkBytes = 64 * kMiB;
constexpr int64_t kChunkRowMultiple = 128;

ChunkedHead::Job rows_of(ChunkedHead::Job job, int64_t first, int64_t count) {
  for (Matrix* matrix : {&job.x, &job.dropout_keys, &job.labels, &job.targets, &job.losses,
                         &job.classes, &job.logits, &job.details, &job.row_factors, &job.dx})
    *matrix = matrix->row_range(first, count);
  return job;
}

}  // namespace

struct ChunkedHead::Scratch {
  Matrix converted;  // x and then dx, if the head has a type of its own
  Matrix logits;
  Matrix trained_logits;
  Matrix thin;
  Matrix d_thin;
  Workspace linear;
};

std::vector<WeightId> ChunkedHead::weights() const {
  std::vector<WeightId> ids = head_.all_weights();
  for (const WeightId id : head_.ids({&Projection::token_rows, &Projection::token_ids}))
    ids.push_back(id);
  return ids;
}

std::vector<WeightId> ChunkedHead::adapted_weights() const {
  std::vector<WeightId> ids = head_.trained_whole();
  for (const WeightId id :
       head_.ids({&Projection::lora_a, &Projection::lora_b, &Projection::token_rows}))
    ids.push_back(id);
  return ids;
}

int64_t ChunkedHead::workspace_bytes(const Sizing& sizing) const {
  Carver sizes;
  carve(sizes, sizing);
  return sizes.used();
}

void ChunkedHead::run(Context& context, const Job& job) const {
  Carver carver(context.workspace());
  const Scratch scratch = carve(carver, context.sizing());
  for (int64_t first = 0; first < job.x.rows; first += scratch.logits.rows) {
    run_chunk(context, scratch,
              rows_of(job, first, std::min(scratch.logits.rows, job.x.rows - first)));
  }
}

ChunkedHead::Scratch ChunkedHead::carve(Carver& carver, Sizing sizing) const {
  const bool converts = std::exchange(sizing.target.dtype, dtype_) != dtype_;
  const int64_t in = head_.parts[0].layout.cols;
  const int64_t thin = head_.thin_width();
  const int64_t stride =
      aligned_stride(round_up(head_.out_features(), kDenseRowMultiple) + thin, dtype_);
  const int64_t budget = sizing.target.kind == DeviceKind::Cuda ? kGpuChunkBytes : kCpuChunkBytes;
  const int64_t tiles =
      std::max<int64_t>(1, budget / (stride * size_of(dtype_) * kChunkRowMultiple));
  const int64_t rows = std::min(sizing.limits.labels, tiles * kChunkRowMultiple);
  const int64_t trained = trained_rows_.out_features();
  int64_t linear_bytes = 0;
  for (const bool backward : {false, true}) {
    linear_bytes =
        std::max({linear_bytes, head_.workspace_bytes(rows, sizing, backward),
                  trained > 0 ? trained_rows_.workspace_bytes(rows, sizing, backward) : 0});
  }
  return {carver.take_matrix(dtype_, converts ? rows : 0, in, in + thin),
          carver.take_matrix(dtype_, rows, head_.out_features(), stride),
          carver.take_matrix(dtype_, trained > 0 ? rows : 0, trained,
                             round_up(trained, kDenseRowMultiple)),
          carver.take_matrix(DType::F32, rows, thin, thin),
          carver.take_matrix(DType::F32, rows, thin, thin),
          carver.take_bytes(linear_bytes)};
}

void ChunkedHead::swap_trained_logits(Context& context, Matrix all, Matrix trained,
                                      const float* bias) const {
  context.backend().swap_columns({context.floats(head_.parts[0].token_ids), bias, all, trained});
}

void ChunkedHead::run_chunk(Context& context, const Scratch& scratch, const Job& job) const {
  Backend& backend = context.backend();
  const int64_t rows = job.x.rows;
  const std::vector<LinearPart> parts = head_.resolve(context, job.dropout_keys);
  const Matrix converted = scratch.converted.row_range(0, rows);
  const Matrix x = converted ? converted : job.x;
  const Matrix logits = scratch.logits.row_range(0, rows);
  const std::vector<LinearPart> trained_parts = trained_rows_.resolve(context, {});
  const Matrix trained = scratch.trained_logits.row_range(0, rows);
  const Matrix thin = scratch.thin.row_range(0, rows);
  const Matrix d_thin = scratch.d_thin.row_range(0, rows);

  if (converted) backend.add(job.x, 1, {}, converted);
  const bool decoding = context.sizing().decoding;
  if (thin && !decoding) backend.lora_down(x, parts, thin);
  backend.linear({.parts = parts,
                  .in = x,
                  .thin = thin,
                  .out = logits,
                  .workspace = scratch.linear,
                  .decoding = decoding});
  if (trained) {
    backend.linear({.parts = trained_parts, .in = x, .out = trained, .workspace = scratch.linear});
    swap_trained_logits(context, logits, trained, parts[0].bias);
  }
  if (Matrix repeated = job.logit_bias) {
    repeated.rows = rows;
    repeated.stride = 0;  // Every row reads the same memory.
    backend.add(repeated, 1, logits, logits);
  }
  if (job.logits) backend.add(logits, 1, {}, job.logits);
  if (!job.labels) return;
  backend.loss({.kind = kind_,
                .logits = logits,
                .labels = job.labels.as<int32_t>(),
                .targets = job.targets.as<float>(),
                .row_losses = job.losses.as<float>(),
                .predictions = job.classes.as<int32_t>(),
                .details = job.details.as<float>(),
                .loss_sum = job.loss_sum,
                .differentiates = job.differentiates,
                .state = job.state,
                .row_factors = job.row_factors.as<float>(),
                .soft_cap = soft_cap_,
                .temperature = temperature_});
  if (!job.differentiates) return;

  if (trained) {
    backend.add(trained, 0, {}, trained);
    swap_trained_logits(context, logits, trained, nullptr);
    trained_rows_.backward_whole(context, x, trained);
  }
  if (thin) {
    backend.lora_up_backward(logits, parts, thin, d_thin);
    backend.lora_down_backward(x, parts, d_thin);
  }
  head_.backward_whole(context, x, logits);
  if (!job.dx) return;
  const Matrix dx = converted ? converted : job.dx;
  backend.linear_backward(
      {.parts = parts, .in = logits, .thin = d_thin, .out = dx, .workspace = scratch.linear});
  if (trained) {
    backend.linear_backward({.parts = trained_parts,
                             .in = trained,
                             .addend = dx,
                             .out = dx,
                             .workspace = scratch.linear});
  }
  if (converted) backend.add(converted, 1, {}, job.dx);
}

}  // namespace shardtune::ops
