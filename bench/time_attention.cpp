// Prints the seconds of one forward and backward pass of our attention, for attention.py.
//
//   time_attention BATCH LENGTH HEADS KEY_HEADS HEAD_SIZE CAUSAL WINDOW

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "backend/check/trial.h"

int main(int argc, char** argv) {
  using namespace shardtune;
  if (argc != 8) return 2;
  const auto number = [&](int index) { return int64_t{std::atoll(argv[index])}; };
  const int64_t batch = number(1);
  const int64_t length = number(2);
  const int64_t rows = batch * length;
  const AttentionShape shape{number(3),      number(4),
                             number(5),      1 / std::sqrt(static_cast<float>(number(5))),
                             number(6) != 0, number(7)};
  const AttentionBounds bounds{batch, rows, rows, length, length};

  const DType dtype = describe_gpu(0).compute_capability < 80 ? DType::F16 : DType::BF16;
  const std::unique_ptr<Backend> backend = make_cuda_backend(0, dtype, AttentionMethod::Own);
  Trial buffers(*backend, dtype);
  auto draw = [&, key = 0](int64_t heads) mutable {
    const Matrix matrix = buffers.output(rows, heads * shape.head_dim);
    backend->fill_normal(matrix, 1, key++);
    return matrix;
  };
  std::vector<int32_t> offsets;
  for (int64_t row = 0; row <= rows; row += length) offsets.push_back(static_cast<int32_t>(row));
  const AttentionArgs args{.shape = shape,
                           .bounds = bounds,
                           .query_offsets = buffers.upload(offsets),
                           .key_offsets = buffers.upload(offsets),
                           .q = draw(shape.heads),
                           .k = draw(shape.kv_heads),
                           .v = draw(shape.kv_heads),
                           .out = draw(shape.heads),
                           .log_sums = buffers.floats(rows, shape.heads).as<float>(),
                           .workspace = buffers.workspace(
                               attention_workspace_bytes(backend->target(), shape, bounds, true))};
  const AttentionGrads grads{draw(shape.heads), draw(shape.heads), draw(shape.kv_heads),
                             draw(shape.kv_heads)};

  const std::unique_ptr<Event> start = backend->make_event();
  const std::unique_ptr<Event> end = backend->make_event();
  const auto seconds_each = [&](int count) {
    start->record();
    for (int pass = 0; pass < count; ++pass) {
      backend->attention(args);
      backend->attention_backward(args, grads);
    }
    end->record();
    end->synchronize();
    return end->seconds_since(*start) / count;
  };
  // As limits.py does: half a second to settle at the card's power limit, and as long to measure.
  seconds_each(1);
  const int count = static_cast<int>(std::ceil(0.5 / seconds_each(3)));
  seconds_each(count);
  fmt::print("{}\n", seconds_each(count));
}
