// DoRA's kernels, LoRA on an embedding, and the exchange of a head's columns.

#include <cmath>

#include "backend/kernel_test.h"
#include "backend/parts.h"

namespace shardtune::test {
namespace {

struct RowNormCase {
  const char* name;
  PackedLayout layout;
  int64_t rows;
  int64_t cols;
  int64_t lora_rank;

  void launch(Rig& rig) const {
    LinearPart part{packed_weight(rig, "w", layout, rows, cols, 1 / std::sqrt(cols))};
    if (lora_rank > 0) part.adapter = random_adapter(rig, "", lora_rank, 1, cols, rows, 0);
    const Matrix norms =
        rig.output("norms", rig.blank_of(DType::F32, "norms", 1, rows), kFullPrecision);
    rig.launch([&] { rig.backend().row_norms(part, norms.as<float>()); });
  }

  Grids define(const Grids& in) const {
    Grid whole = in.at("w");
    if (lora_rank > 0) whole = whole + (adapter_scale(lora_rank) * (in.at("b") * in.at("a")));
    return {{"norms", Grid::of(1, rows, [&](int64_t, int64_t row) {
               const Grid values = whole.block(row, 1, 0, cols);
               return std::sqrt(dot(values, values));
             })}};
  }
};

TEST_P(Kernel, RowNormsAreThoseOfTheAdaptedMatrix) {
  check_all<RowNormCase>({
      {"one row, no adapter", kDense32, 1, 8, 0},
      {"a ragged tile", kNative, 37, 136, 5},
      {"NF4, in several passes", kNf4Double, 24, 4224, 16},
      {"FP4", kFp4, 40, 192, 64},
      {"three bits, shuffled", affine(3, 32, true), 32, 128, 8},
      {"FP8", kFp8, 16, 256, 8},
  });
}

struct RescaleCase {
  const char* name;
  int64_t rows;
  int64_t cols;
  bool has_bias = true;
  bool in_place = false;

  Grid positive(const std::string& key) const {
    const Grid drawn = normal(key, 1, cols, 0.3);
    return Grid::of(1, cols, [&](int64_t, int64_t col) { return std::exp(drawn(0, col)); });
  }

  void launch(Rig& rig) const {
    const int64_t padding = round_up(cols, 8) - cols;
    const auto result = [&](const std::string& key, const Matrix& input) {
      const Matrix out = in_place ? input : rig.blank(key, rows, cols, padding + 8);
      rig.scratch(out.column_range(cols, padding));
      return rig.output(key, out);
    };
    RescaleArgs forward{rig.weights("m", positive("m")).as<float>(),
                        rig.weights("n", positive("n")).as<float>(),
                        has_bias ? rig.weights("bias", 1, cols).as<float>() : nullptr};
    RescaleArgs backward = forward;
    forward.in = rig.input("z", rows, cols, padding);
    backward.y = forward.out = result("y", forward.in);
    backward.in = rig.input("d:y", rows, cols, padding + 16);
    backward.out = result("d:z", backward.in);
    backward.magnitude_grad = rig.accumulator("d:m", 1, cols, kProduct);
    rig.launch([&] {
      rig.backend().rescale(forward);
      rig.backend().rescale_backward(backward);
    });
  }

  Grids define(const Grids& in) const {
    return {{"y", Grid::of(rows, cols, [&](int64_t row, int64_t col) {
               return in.at("z")(row, col) * in.at("m")(0, col) / in.at("n")(0, col) +
                      (has_bias ? in.at("bias")(0, col) : 0);
             })}};
  }
};

TEST_P(Kernel, RescalingBringsColumnsToTheirMagnitudes) {
  check_all<RescaleCase>({
      {"a lone output", 37, 1, false},
      {"a ragged tile", 37, 136},
      {"large, in place", 301, 1096, true, true},
  });
}

struct EmbedAdapterCase {
  const char* name;
  int64_t rows;
  int64_t cols;
  int64_t lora_rank;
  static constexpr int64_t kIds = 11;

  void launch(Rig& rig) const {
    const Matrix thin = rig.blank_of(DType::F32, "thin", rows, thin_width(lora_rank));
    thin_output(rig, "thin", thin, 0, lora_rank);
    const EmbedAdapterArgs args{rig.upload("ids", integers_below(kIds, rows, "ids")),
                                rig.weights("scales", rows, 1).as<float>(),
                                {lora_rank, 0.5F, rig.weights("a", kIds, lora_rank).as<float>(),
                                 rig.weights("b", cols, lora_rank).as<float>()},
                                thin,
                                rig.output("y", rig.input("x", rows, cols, 8))};
    rig.launch([&] { rig.backend().embed_adapter(args); });
  }

  Grids define(const Grids& in) const {
    const std::vector<int32_t> ids = integers_below(kIds, rows, "ids");
    const Grid thin = Grid::of(rows, lora_rank, [&](int64_t row, int64_t rank) {
      return in.at("a")(ids[row], rank) * in.at("scales")(row, 0);
    });
    return {{"thin", thin}, {"y", in.at("x") + (0.5 * (thin * in.at("b").transposed()))}};
  }
};

TEST_P(Kernel, AnEmbeddingsAdapterTakesAnyRank) {
  check_all<EmbedAdapterCase>(
      {{"one of each", 1, 8, 1}, {"odd", 37, 136, 5}, {"wide", 9, 1096, 144}});
}

TEST_P(Kernel, ColumnsChangePlacesAndTakeTheirBias) {
  const std::vector<float> columns = {300, 0, 17};
  check(
      "three of 301",
      [&](Rig& rig) {
        const SwapColumnsArgs args{rig.upload("columns", columns),
                                   rig.weights("bias", 1, 301).as<float>(),
                                   rig.output("wide after", rig.input("wide", 37, 301, 3)),
                                   rig.output("narrow after", rig.input("narrow", 37, 3, 5))};
        rig.launch([&] { rig.backend().swap_columns(args); });
      },
      [&](const Grids& in) {
        Grid wide = in.at("wide");
        Grid narrow(37, 3);
        for (int64_t j = 0; j < 3; ++j) {
          const auto col = static_cast<int64_t>(columns[j]);
          narrow.set_block(0, j, wide.block(0, 37, col, 1));
          wide.set_block(0, col,
                         in.at("narrow").block(0, 37, j, 1) + Grid(37, 1, in.at("bias")(0, col)));
        }
        return Grids{{"wide after", wide}, {"narrow after", narrow}};
      });
}

}  // namespace
}  // namespace shardtune::test
