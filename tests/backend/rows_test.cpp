// The kernels that treat each row on its own: sums, lookups, norms and rope.

#include <cmath>

#include "backend/kernel_test.h"
#include "backend/parts.h"

namespace shardtune::test {
namespace {

// Whose memory the result takes.
enum class Into : uint8_t { Apart, Input, Addend };

Matrix place(Into into, const Matrix& apart, const Matrix& input, const Matrix& addend) {
  if (into == Into::Apart) return apart;
  return into == Into::Input ? input : addend;
}

struct AddCase {
  const char* name;
  int64_t rows;
  int64_t cols;
  bool addend = true;
  Into into = Into::Apart;
  int64_t shift = 0;  // elements by which rows miss their alignment
  bool to_fp32 = false;

  void launch(Rig& rig) const {
    const DType out_type = to_fp32 ? DType::F32 : rig.backend().target().dtype;
    const auto buffer = [&](const std::string& label, DType dtype) {
      return rig.blank_of(dtype, label, rows, cols + shift, 8).column_range(shift, cols);
    };
    const Matrix x = rig.randomize("x", buffer("x", rig.backend().target().dtype));
    const DType base_type = into == Into::Addend ? out_type : x.dtype;
    const Matrix base = addend ? rig.randomize("addend", buffer("addend", base_type)) : Matrix{};
    const Matrix out = rig.output("y", place(into, buffer("y", out_type), x, base),
                                  to_fp32 ? kFullPrecision : Tolerance{});
    rig.launch([&] { rig.backend().add(x, 0.3F, base, out); });
  }

  Grids define(const Grids& in) const {
    return {{"y", (0.3 * in.at("x")) + (addend ? in.at("addend") : Grid(rows, cols))}};
  }
};

TEST_P(Kernel, AddTakesAnyWidthAndAlignment) {
  check_all<AddCase>({
      {"one element", 1, 1},
      {"no addend", 37, 136, false},
      {"into x", 37, 136, true, Into::Input},
      {"large, into the addend", 301, 1096, true, Into::Addend},
      {"odd width", 37, 301},
      {"misaligned", 37, 136, true, Into::Apart, 3},
      {"to fp32", 37, 136, false, Into::Apart, 0, true},
      {"to fp32, odd width", 37, 3, false, Into::Apart, 0, true},
      {"onto fp32", 37, 136, true, Into::Addend, 0, true},
  });
}

struct PickCase {
  const char* name;
  int64_t rows;
  int64_t cols;
  int64_t picked;
  bool clear = true;

  // Distinct, since 7 divides no case's rows. Every fifth is absent.
  std::vector<int32_t> indices() const {
    std::vector<int32_t> made(picked);
    for (int64_t i = 0; i < picked; ++i)
      made[i] = static_cast<int32_t>(i % 5 == 4 ? -1 : i * 7 % rows);
    return made;
  }

  void launch(Rig& rig) const {
    const int32_t* chosen = rig.upload("indices", indices());
    const Matrix x = rig.input("x", rows, cols, 8);
    const Matrix few = rig.output("picked", rig.blank("picked", picked, cols, 16), kExact);
    const Matrix source = rig.input("source", picked, cols);
    const Matrix all = rig.blank("placed", rows, cols, 24);
    if (!clear) rig.randomize("earlier", all);
    rig.output("placed", all, kExact);
    rig.launch([&] {
      rig.backend().pick_rows(x, chosen, few);
      rig.backend().place_rows(source, chosen, clear, all);
    });
  }

  Grids define(const Grids& in) const {
    Grids out{{"picked", Grid(picked, cols)},
              {"placed", clear ? Grid(rows, cols) : in.at("earlier")}};
    const std::vector<int32_t> chosen = indices();
    for (int64_t i = 0; i < picked; ++i) {
      if (chosen[i] < 0) continue;
      out["picked"].set_block(i, 0, in.at("x").block(chosen[i], 1, 0, cols));
      out["placed"].set_block(chosen[i], 0, in.at("source").block(i, 1, 0, cols));
    }
    return out;
  }
};

TEST_P(Kernel, RowsArePickedAndPlacedExactly) {
  check_all<PickCase>({
      {"one row", 1, 8, 1},
      {"clearing the rest", 37, 136, 20},
      {"keeping the rest", 37, 136, 20, false},
      {"large", 300, 1096, 290},
  });
}

struct EmbedCase {
  const char* name;
  int64_t rows;
  int64_t cols;
  PackedLayout layout = kNative;
  bool scaled = false;
  bool addend = false;
  Into into = Into::Apart;
  int32_t frozen_id = -1;

  static constexpr int64_t kVocabulary = 19;  // Small, so that ids repeat.

  void launch(Rig& rig) const {
    EmbedArgs args{.ids = rig.upload("ids", integers_below(kVocabulary, rows, "ids")),
                   .table = packed_weight(rig, "table", layout, kVocabulary, cols, 1)};
    rig.note("frozen table", rig.inputs().at("table"));
    if (scaled) args.row_scales = rig.weights("scales", rows, 1).as<float>();
    if (addend) args.addend = rig.input("addend", rows, cols, 8);
    args.out = rig.output("y", place(into, rig.blank("y", rows, cols, 16), {}, args.addend));
    const Matrix dy = rig.input("d:y", rows, cols, 24);
    float* table_grad = rig.accumulator("d:table", kVocabulary, cols, kFullPrecision);
    rig.launch([&] {
      rig.backend().embed(args);
      rig.backend().embed_backward(args.ids, args.row_scales, frozen_id, dy, table_grad);
    });
  }

  Grids define(const Grids& in) const {
    const std::vector<int32_t> ids = integers_below(kVocabulary, rows, "ids");
    Grid y = addend ? in.at("addend") : Grid(rows, cols);
    for (int64_t i = 0; i < rows; ++i) {
      const Grid row =
          in.at(ids[i] == frozen_id ? "frozen table" : "table").block(ids[i], 1, 0, cols);
      y.set_block(i, 0, y.block(i, 1, 0, cols) + ((scaled ? in.at("scales")(i, 0) : 1) * row));
    }
    return {{"y", y}};
  }
};

TEST_P(Kernel, EmbeddingsAreLookedUpAndTrained) {
  check_all<EmbedCase>({
      {"one row", 1, 8},
      {"fp32 table, scaled", 37, 136, kDense32, true},
      {"addend, frozen row", 67, 136, kNative, false, true, Into::Apart, 3},
      {"large, in place, scaled", 301, 1096, kNative, true, true, Into::Addend, 0},
  });
}

struct NormCase {
  const char* name;
  NormKind kind;
  int64_t rows;
  int64_t cols;
  int64_t width;
  bool bias = false;
  bool addend = false;
  Into into = Into::Apart;
  double mean = 0.5;
  double deviation = 2;

  static constexpr float kEpsilon = 1e-5F;

  void launch(Rig& rig) const {
    const Norm norm{kind, width, kEpsilon, rig.weights("gain", 1, width).as<float>(),
                    bias ? rig.weights("bias", 1, width).as<float>() : nullptr};
    const Matrix x = rig.fill("x", rig.blank("x", rows, cols, 8),
                              normal("x", rows, cols, deviation) + Grid(rows, cols, mean));
    const Matrix y = rig.output("y", rig.blank("y", rows, cols, 16));
    const Matrix dy = rig.input("d:y", rows, cols, 24);
    const Matrix base = addend ? rig.input("d:skip", rows, cols, 32) : Matrix{};
    const Matrix dx = rig.output("d:x", place(into, rig.blank("d:x", rows, cols), dy, base));
    float* gain_grad = rig.accumulator("d:gain", 1, width, kFullPrecision);
    float* bias_grad = bias ? rig.accumulator("d:bias", 1, width, kFullPrecision) : nullptr;
    rig.launch([&] {
      rig.backend().norm(norm, x, y, {});
      rig.backend().norm_weight_backward(norm, x, dy, gain_grad, bias_grad);
      rig.backend().norm_backward(norm, x, dy, base, dx, {});
    });
  }

  Grids define(const Grids& in) const {
    const Grid& gain = in.at("gain");
    const Grid shift = bias ? in.at("bias") : Grid(1, width);
    const Grid average(1, width, 1.0 / static_cast<double>(width));
    Grid y(rows, cols);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t first = 0; first < cols; first += width) {
        Grid run = in.at("x").block(i, 1, first, width);
        if (kind == NormKind::Layer) run = run + Grid(1, width, -dot(run, average));
        const double root = std::sqrt((dot(run, run) * average(0, 0)) + kEpsilon);
        for (int64_t j = 0; j < width; ++j)
          y(i, first + j) = (run(0, j) / root * gain(0, j)) + shift(0, j);
      }
    }
    return {{"y", y}, {"skip", in.at("x")}};
  }
};

TEST_P(Kernel, NormsAreRightOnRowsAndHeads) {
  using enum NormKind;
  check_all<NormCase>({
      {"rms, one row", Rms, 1, 8, 8},
      {"rms", Rms, 37, 136, 136},
      {"rms, into dy", Rms, 37, 576, 576, false, true, Into::Input},
      {"rms, large, into the addend", Rms, 301, 1096, 1096, false, true, Into::Addend},
      {"rms, 4096 wide", Rms, 5, 4096, 4096, false, true},
      {"rms, very wide", Rms, 3, 16384, 16384, false, true, Into::Input},
      {"rms, heads of 16", Rms, 37, 48, 16, false, false, Into::Input},
      {"rms, heads of 128", Rms, 37, 640, 128, false, true},
      {"rms, where epsilon matters", Rms, 37, 136, 136, false, false, Into::Apart, 0, 3e-3},
      {"rms, squares past fp16", Rms, 37, 136, 136, false, false, Into::Apart, 0, 300},
      {"layer, one row", Layer, 1, 64, 64, true},
      {"layer, no bias", Layer, 37, 136, 136},
      {"layer, large, into dy", Layer, 301, 1280, 1280, true, true, Into::Input},
      {"layer, very wide", Layer, 3, 12296, 12296, true, true, Into::Addend},
      {"layer, heads of 64", Layer, 37, 192, 64, true},
      {"layer, far from zero", Layer, 37, 136, 136, true, false, Into::Apart, 30, 1},
  });
}

struct RopeCase {
  const char* name;
  int64_t rows;
  int64_t head_dim;
  int64_t heads;
  int64_t kv_heads;
  bool in_place = false;
  float magnitude = 1;
  int64_t position_limit = 512;
  int64_t unturned = 0;
  int64_t tables = 1;

  std::vector<float> frequencies() const {
    std::vector<float> made(tables * (head_dim - unturned) / 2);
    for (size_t i = 0; i < made.size(); ++i) {
      made[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(made.size()));
    }
    return made;
  }

  void launch(Rig& rig) const {
    const int64_t q_cols = heads * head_dim;
    const int64_t k_cols = kv_heads * head_dim;
    const auto pass = [&](const std::string& from, const std::string& to, bool inverse) {
      const Matrix joined = rig.blank(from + "q and k", rows, q_cols + k_cols, 8);
      const Matrix q = rig.randomize(from + "q", joined.column_range(0, q_cols));
      const Matrix k = rig.randomize(from + "k", joined.column_range(q_cols, k_cols));
      const RopeArgs args{
          head_dim,
          rig.upload("positions", integers_below(position_limit, rows, "positions")),
          rig.upload("frequencies", frequencies()),
          magnitude,
          inverse,
          q,
          k,
          rig.output(to + "q", in_place ? q : rig.blank(to + "q", rows, q_cols, 16)),
          rig.output(to + "k", in_place ? k : rig.blank(to + "k", rows, k_cols)),
          unturned,
          tables > 1 ? rig.upload("tables", integers_below(tables, rows, "tables")) : nullptr};
      rig.launch([&] { rig.backend().rope(args); });
    };
    pass("", "rotated ", false);
    pass("d:rotated ", "d:", true);
  }

  Grids define(const Grids& in) const {
    const std::vector<int32_t> positions = integers_below(position_limit, rows, "positions");
    const std::vector<float> rates = frequencies();
    const std::vector<int32_t> table = integers_below(tables, rows, "tables");
    const int64_t half = (head_dim - unturned) / 2;
    const auto rotate = [&](const Grid& x) {
      return Grid::of(rows, x.cols(), [&](int64_t i, int64_t j) {
        if (j % head_dim >= 2 * half) return x(i, j);
        // The product is in fp32, as transformers takes it.
        const double angle =
            static_cast<float>(positions[i]) * rates[table[i] * half + j % head_dim % half];
        const double partner = j % head_dim < half ? -x(i, j + half) : x(i, j - half);
        return magnitude * ((x(i, j) * std::cos(angle)) + (partner * std::sin(angle)));
      });
    };
    return {{"rotated q", rotate(in.at("q"))}, {"rotated k", rotate(in.at("k"))}};
  }
};

TEST_P(Kernel, RopeRotatesAndItsInverseIsItsGradient) {
  check_all<RopeCase>({
      {"one row", 1, 16, 1, 1},
      {"a quarter of each head, in place", 37, 256, 2, 1, true, 1, 512, 192},
      {"most of each head, by two tables", 37, 16, 4, 2, false, 1.2F, 512, 4, 2},
      {"heads of 8", 37, 8, 4, 2, true},
      {"heads of 24", 37, 24, 3, 3},
      {"heads of 64, scaled", 37, 64, 9, 3, false, 1.25F},
      {"heads of 100", 37, 100, 4, 2, true},
      {"far positions", 37, 256, 2, 1, false, 1, 400000},
      {"large, in place", 301, 128, 8, 2, true},
  });
}

}  // namespace
}  // namespace shardtune::test
