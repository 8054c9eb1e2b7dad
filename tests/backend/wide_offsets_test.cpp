// On a GPU, each kernel runs on matrices whose last rows lie past element 2^31. Those rows repeat
// the first ones, so their results must too. The CPU takes the same steps at a small size.

#include <cmath>

#include "backend/kernel_test.h"
#include "backend/parts.h"

namespace shardtune::test {
namespace {

constexpr int64_t kBand = 64;  // rows at each end
constexpr int64_t kLoraRank = 16;

struct Tall {
  int64_t rows;
  int64_t cols;
  Backend& kernels;
  Rig rig;
  std::vector<Memory> owned;
  Matrix x, y, out, other, thin;

  Tall(Backend& backend, int64_t rows, int64_t cols)
      : rows(rows),
        cols(cols),
        kernels(backend),
        rig(backend, backend.target().dtype),
        x(make(1)),
        y(make(2)),
        out(make(3)),
        other(make(4)),
        thin{keep(rows * kLoraRank * 4), DType::F32, rows, kLoraRank, kLoraRank} {}

  std::byte* keep(int64_t bytes) {
    return owned.emplace_back(kernels.allocate(bytes, Space::Device)).get();
  }
  Workspace workspace(int64_t bytes) { return {keep(bytes), bytes}; }

  const int32_t* per_row(const std::function<int64_t(int64_t)>& value) {
    std::vector<int32_t> values(rows);
    for (int64_t row = 0; row < rows; ++row) values[row] = static_cast<int32_t>(value(row));
    return rig.upload("per row", values);
  }

  void set_bytes(Matrix matrix, uint8_t byte) { kernels.fill(matrix.data, byte, bytes_of(matrix)); }
  void copy(Matrix from, Matrix to) { kernels.copy(to.data, from.data, bytes_of(from)); }
  static Matrix first(Matrix matrix) { return matrix.row_range(0, kBand); }
  Matrix last(Matrix matrix) const { return matrix.row_range(rows - kBand, kBand); }

  Grid read(Matrix matrix) {
    std::vector<std::byte> bytes(bytes_of(matrix));
    kernels.copy(bytes.data(), matrix.data, std::ssize(bytes));
    kernels.synchronize();
    matrix.data = bytes.data();
    return Grid::read(matrix);
  }

  // For a kernel that writes each row of `result`.
  void expect_same_ends(const char* name, Matrix result, const std::function<void()>& work) {
    set_bytes(result, 0xff);
    EXPECT_NO_THROW(work()) << name;
    expect_same(name, read(first(result)), read(last(result)));
  }

  // For a kernel that sums over rows into `sum`: `sparse` is zero but for one end, then the other.
  void expect_same_sums(const char* name, Matrix sparse, Matrix sum,
                        const std::function<void()>& work) {
    std::vector<Grid> sums;
    for (const Matrix& end : {first(sparse), last(sparse)}) {
      set_bytes(sparse, 0);
      set_bytes(sum, 0);
      kernels.fill_normal({end.data, end.dtype, kBand, end.stride, end.stride}, 1, 5);
      EXPECT_NO_THROW(work()) << name;
      sums.push_back(read(sum));
    }
    expect_same(name, sums[0], sums[1]);
  }

  static int64_t bytes_of(Matrix matrix) {
    return matrix.rows * matrix.stride * size_of(matrix.dtype);
  }

  Matrix make(uint64_t key) {
    const DType dtype = kernels.target().dtype;
    const int64_t stride = cols + kLoraRank;
    const Matrix whole{keep(rows * stride * size_of(dtype)), dtype, rows, stride, stride};
    set_bytes(whole, 0xff);
    kernels.fill_normal(whole, 1, key);
    const Grid expected = Grid::of(1, stride, [&](int64_t /*row*/, int64_t column) {
      return random_normal(key, ((rows - 1) * stride) + column);
    });
    expect_same("fill_normal", expected, read(whole.row_range(rows - 1, 1)));
    copy(first(whole), last(whole));
    return whole.column_range(0, cols);
  }

  void expect_same(const char* name, const Grid& expected, const Grid& found) const {
    EXPECT_GT(dot(expected, expected), 0) << name;
    EXPECT_EQ(expected.mismatch(found, Tolerance{}.in(kernels.target().dtype)), "") << name;
  }
};

void check_row_kernels(Tall& t) {
  Backend& k = t.kernels;
  const int32_t* ids = t.per_row([](int64_t row) { return row % kBand; });
  const int32_t* turned = t.per_row([&](int64_t row) { return t.rows - 1 - row; });
  const Matrix gain = t.rig.weights("gain", 1, t.cols);
  const Norm norm{NormKind::Rms, t.cols, 1e-5F, gain.as<float>()};
  const PackedMatrix table = packed_weight(t.rig, "table", kNative, kBand, t.cols, 1);
  const Matrix sum = t.rig.weights("sum", kBand, t.cols);
  const int64_t half = t.cols / 2;

  t.expect_same_ends("add", t.out, [&] { k.add(t.x, 2, t.y, t.out); });
  t.expect_same_ends("pick_rows", t.out, [&] { k.pick_rows(t.x, turned, t.out); });
  t.expect_same_ends("place_rows", t.out, [&] { k.place_rows(t.x, turned, true, t.out); });
  t.expect_same_ends("embed", t.out, [&] { k.embed({ids, nullptr, table, t.x, t.out}); });
  t.expect_same_sums("embed_backward", t.out, sum,
                     [&] { k.embed_backward(ids, nullptr, -1, t.out, sum.as<float>()); });
  t.expect_same_ends("norm", t.out, [&] { k.norm(norm, t.x, t.out, {}); });
  t.expect_same_ends("norm_backward", t.out,
                     [&] { k.norm_backward(norm, t.x, t.y, t.x, t.out, {}); });
  t.expect_same_sums("norm_weight_backward", t.out, sum,
                     [&] { k.norm_weight_backward(norm, t.x, t.out, sum.as<float>(), nullptr); });
  t.expect_same_ends("rope", t.out, [&] {
    k.rope({64, ids, gain.as<float>(), 1, false, t.x.column_range(0, half),
            t.x.column_range(half, half), t.out.column_range(0, half),
            t.out.column_range(half, half)});
  });
  const StepState* state = t.rig.upload("state", std::vector{StepState{}});
  t.expect_same_ends("loss", t.out, [&] {
    t.copy(t.x, t.out);
    k.loss({.logits = t.out,
            .labels = ids,
            .loss_sum = sum.as<float>(),
            .differentiates = true,
            .state = state});
  });
}

void check_products(Tall& t) {
  Backend& k = t.kernels;
  const Matrix a_grad = t.rig.weights("a_grad", kLoraRank, t.cols);
  const Matrix b_grad = t.rig.weights("b_grad", t.cols, kLoraRank);
  LinearPart part{packed_weight(t.rig, "w", kNf4Double, t.cols, t.cols, 1 / std::sqrt(t.cols)),
                  nullptr, random_adapter(t.rig, "", kLoraRank, t.rows, t.cols, t.cols, 0)};
  part.adapter.a_grad = a_grad.as<float>();
  part.adapter.b_grad = b_grad.as<float>();
  const LinearParts parts{&part, 1};
  Matrix d_thin = t.thin;
  d_thin.data = t.keep(t.rows * kLoraRank * 4);
  const LinearShape shape{t.rows, t.cols, t.cols, kLoraRank};
  const LinearArgs args{parts,
                        t.x,
                        t.thin,
                        t.y,
                        t.out,
                        false,
                        t.workspace(std::max(linear_workspace_bytes(k.target(), shape, false),
                                             linear_workspace_bytes(k.target(), shape, true)))};
  const ActivationArgs forward{Activation::Silu, t.x, t.y, t.out, &part, t.thin};
  const ActivationBackwardArgs backward{Activation::Silu, t.x,   t.y,   t.x, t.out,
                                        t.other,          &part, d_thin};

  t.expect_same_ends("lora_down", t.thin, [&] { k.lora_down(t.x, parts, t.thin); });
  t.expect_same_ends("linear", t.out, [&] { k.linear(args); });
  t.expect_same_ends("linear_backward", t.out, [&] { k.linear_backward(args); });
  const auto up_backward = [&] { k.lora_up_backward(t.y, parts, t.thin, d_thin); };
  t.expect_same_ends("lora_up_backward", d_thin, up_backward);
  t.expect_same_sums("lora_up_backward's b_grad", t.thin, b_grad, up_backward);
  t.expect_same_sums("lora_down_backward", d_thin, a_grad,
                     [&] { k.lora_down_backward(t.x, parts, d_thin); });
  t.expect_same_sums("linear_weight_backward", t.out, a_grad, [&] {
    k.linear_weight_backward(t.x, t.out.column_range(0, kLoraRank), a_grad.as<float>(), nullptr);
  });
  t.expect_same_ends("activation", t.out, [&] {
    k.activation({Activation::Silu, t.x, t.y, t.out});
  });
  t.expect_same_ends("fused activation", t.out, [&] { k.activation(forward); });
  t.expect_same_ends("fused activation's thin", t.thin, [&] { k.activation(forward); });
  t.expect_same_ends("activation_backward", t.out, [&] {
    k.activation_backward({Activation::Silu, t.x, t.y, t.x, t.out, t.other});
  });
  t.expect_same_ends("fused activation_backward", t.out, [&] { k.activation_backward(backward); });
  t.expect_same_sums("fused activation_backward's a_grad", d_thin, a_grad,
                     [&] { k.activation_backward(backward); });
}

void check_attention(Tall& t) {
  Backend& k = t.kernels;
  const int64_t half = t.cols / 2;
  const int64_t quarter = t.cols / 4;
  const AttentionShape shape{half / 64, quarter / 64, 64, 0.125F, true};
  const AttentionBounds bounds{t.rows / kBand, t.rows, t.rows, kBand, kBand};
  const int32_t* offsets =
      t.per_row([&](int64_t segment) { return std::min(segment * kBand, t.rows); });
  const AttentionArgs args{.shape = shape,
                           .bounds = bounds,
                           .query_offsets = offsets,
                           .key_offsets = offsets,
                           .q = t.x.column_range(0, half),
                           .k = t.x.column_range(half, quarter),
                           .v = t.x.column_range(half + quarter, quarter),
                           .out = t.out.column_range(0, half),
                           .log_sums = reinterpret_cast<float*>(t.keep(t.rows * shape.heads * 4)),
                           .workspace = t.workspace(std::max(
                               attention_workspace_bytes(k.target(), shape, bounds, false),
                               attention_workspace_bytes(k.target(), shape, bounds, true)))};
  const AttentionGrads grads{t.y.column_range(0, half), t.other.column_range(0, half),
                             t.other.column_range(half, quarter),
                             t.other.column_range(half + quarter, quarter)};
  k.prepare_attention(args, nullptr);
  k.prepare_attention(args, &grads);
  t.expect_same_ends("attention", args.out, [&] { k.attention(args); });
  t.expect_same_ends("attention_backward", t.other, [&] { k.attention_backward(args, grads); });
}

TEST_P(Kernel, TheLastRowsOfAHugeMatrixMatchTheFirst) {
  if (on_gpu() && (dtype() != DType::BF16 || backend().free_bytes() < 40 * kGiB)) {
    GTEST_SKIP() << "runs in bf16, with 40 GiB free";
  }
  const int64_t cols = on_gpu() ? 2048 : 256;
  Tall tall(backend(), (on_gpu() ? (int64_t{1} << 31) / cols : 2 * kBand) + kBand, cols);
  check_row_kernels(tall);
  check_products(tall);
  check_attention(tall);
}

}  // namespace
}  // namespace shardtune::test
