#include <cmath>

#include "backend/kernel_test.h"
#include "backend/parts.h"

namespace shardtune::test {
namespace {

enum class Addend : uint8_t { None, Apart, InPlace };

struct Part {
  int64_t width = 0;
  PackedLayout layout = kNf4Double;
  int64_t lora_rank = 0;
  bool bias = false;
};

struct LinearCase {
  const char* name;
  int64_t rows;
  int64_t in_features;
  std::vector<Part> parts;
  float dropout = 0;
  Addend addend = Addend::None;
  int64_t gap = 0;
  bool fp8 = false;
  bool decoding = false;
  bool is_unpacked = false;

  int64_t out_features() const {
    int64_t sum = 0;
    for (const Part& part : parts) sum += part.width;
    return sum;
  }
  int64_t thin_columns() const {
    int64_t sum = 0;
    for (const Part& part : parts) sum += thin_width(part.lora_rank);
    return sum;
  }
  Tolerance tolerance() const { return fp8 ? kFp8Product : kProduct; }

  std::vector<LinearPart> make_parts(Rig& rig) const {
    std::vector<LinearPart> made;
    for (const Part& part : parts) {
      const std::string i = std::to_string(made.size());
      LinearPart& one = made.emplace_back();
      one.weight = packed_weight(rig, "w" + i, part.layout, part.width, in_features,
                                 1 / std::sqrt(in_features));
      if (part.bias) one.bias = rig.weights("bias" + i, 1, part.width).as<float>();
      if (part.lora_rank == 0) continue;
      one.adapter = random_adapter(rig, i, part.lora_rank, rows, in_features, part.width, dropout);
    }
    return made;
  }

  // The arguments of either pass, with exactly the room that the contract promises.
  LinearArgs make_args(Rig& rig, LinearParts made, bool backward) const {
    const int64_t in_cols = backward ? out_features() : in_features;
    const int64_t out_cols = backward ? in_features : out_features();
    const int64_t in_padding = round_up(in_cols, 8) - in_cols;
    const int64_t out_padding = round_up(out_cols, 8) - out_cols;
    LinearArgs args{.parts = made, .fp8 = fp8 && rig.backend().target().kind == DeviceKind::Cuda};
    args.in = rig.input(backward ? "d:y" : "x", rows, in_cols, in_padding + thin_columns() + gap);
    // An odd width comes only from a loss, which pads its gradient with zeros.
    rig.fill("padding", args.in.column_range(in_cols, in_padding), Grid(rows, in_padding));
    rig.scratch(args.in.column_range(in_cols, in_padding + thin_columns()));
    if (thin_columns() > 0) args.thin = rig.blank_of(DType::F32, "thin", rows, thin_columns());

    args.out = rig.blank(backward ? "d:x" : "y", rows, out_cols, out_padding + (2 * gap));
    rig.scratch(args.out.column_range(out_cols, out_padding));
    const std::string addend_name = backward ? "d:skip" : "addend";
    if (addend == Addend::Apart)
      args.addend = rig.input(addend_name, rows, out_cols, out_padding + gap);
    if (addend == Addend::InPlace) args.addend = rig.randomize(addend_name, args.out);

    const Target& target = rig.backend().target();
    LinearShape shape = shape_of(made, target.dtype, args.fp8);
    shape.rows = rows;
    shape.decoding = decoding;
    shape.is_unpacked = is_unpacked;
    args.workspace = rig.workspace(linear_workspace_bytes(target, shape, backward));
    if (is_unpacked) args.unpacked = rig.workspace(unpacked_linear_bytes(target, shape, backward));
    args.decoding = decoding;
    return args;
  }

  void launch(Rig& rig) const {
    std::vector<LinearPart> made = make_parts(rig);
    const LinearArgs forward = make_args(rig, made, false);
    if (decoding) {
      if (forward.thin) rig.scratch(forward.thin);
      rig.output("y", forward.out, tolerance());
      return rig.launch([&] { rig.backend().linear(forward); });
    }
    LinearArgs backward = make_args(rig, made, true);
    if (!backward.fp8) backward.unpacked = forward.unpacked;
    int64_t first = 0;
    for (size_t i = 0; i < made.size(); ++i) {
      Adapter& adapter = made[i].adapter;
      if (adapter.lora_rank == 0) continue;
      const std::string n = std::to_string(i);
      thin_output(rig, "thin" + n, forward.thin, first, adapter.lora_rank);
      thin_output(rig, "d_thin" + n, backward.thin, first, adapter.lora_rank);
      adapter.b_grad = rig.accumulator("d:b" + n, parts[i].width, adapter.lora_rank, kProduct);
      adapter.a_grad = rig.accumulator("d:a" + n, adapter.lora_rank, in_features, kProduct);
      first += thin_width(adapter.lora_rank);
    }
    rig.output("y", forward.out, tolerance());
    rig.output("d:x", backward.out, tolerance());

    Backend& kernels = rig.backend();
    rig.launch([&] {
      if (is_unpacked) {
        kernels.unpack_linear({made, false, forward.fp8, forward.unpacked});
        if (backward.fp8) kernels.unpack_linear({made, true, backward.fp8, backward.unpacked});
      }
      if (forward.thin) kernels.lora_down(forward.in, made, forward.thin);
      kernels.linear(forward);
      if (forward.thin) {
        kernels.lora_up_backward(backward.in, made, forward.thin, backward.thin);
        kernels.lora_down_backward(forward.in, made, backward.thin);
      }
      kernels.linear_backward(backward);
    });
  }

  Grids define(const Grids& in) const {
    const Grid& x = in.at("x");
    Grids out{{"y", Grid(rows, out_features())}, {"skip", x}};
    int64_t first = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Part& part = parts[i];
      const std::string n = std::to_string(i);
      Grid y = x * in.at("w" + n).transposed();
      if (part.bias) y = y + (Grid(rows, 1, 1) * in.at("bias" + n));
      if (part.lora_rank > 0) {
        const Grid b = adapter_scale(part.lora_rank) * in.at("b" + n);
        out["thin" + n] = define_down(in, n, x, dropout);
        if (!decoding) out["d_thin" + n] = in.at("d:y").block(0, rows, first, part.width) * b;
        y = y + (out["thin" + n] * b.transposed());
      }
      out["y"].set_block(0, first, y);
      first += part.width;
    }
    if (addend != Addend::None) out["y"] = out["y"] + in.at("addend");
    return out;
  }
};

TEST_P(Kernel, LinearIsRightInEveryFormat) {
  // 136 columns end in a short group, and make blocks of 64 span rows.
  check_all<LinearCase>({
      {"dense fp32", 33, 136, {{72, kDense32}}},
      {"dense native", 33, 136, {{72, kNative}}},
      {"nf4", 33, 128, {{72, kNf4}}},
      {"nf4, blocks span rows", 33, 136, {{72, kNf4}}},
      {"nf4, rows shorter than a block", 33, 24, {{40, kNf4Double}}},
      {"nf4 double, several nested blocks", 33, 256, {{200, kNf4Double}}},
      {"nf4 double, blocks span rows", 33, 136, {{200, kNf4Double}}},
      {"fp4", 33, 136, {{72, kFp4}}},
      {"fp4 double", 33, 256, {{72, kFp4Double}}},
      {"nf4 double, blocks of 32",
       33,
       136,
       {{72, {.format = Format::Nf4, .group = 32, .double_quant = true}}}},
      {"fp4, blocks of 4096", 33, 136, {{72, {.format = Format::Fp4, .group = 4096}}}},
      {"4 bits, groups of 20", 33, 136, {{72, affine(4, 20)}}},
      {"2 bits", 33, 136, {{72, affine(2, 32)}}},
      {"3 bits", 33, 136, {{72, affine(3, 32)}}},
      {"4 bits", 33, 256, {{72, affine(4, 128)}}},
      {"8 bits, a group a row", 33, 136, {{72, affine(8, 0)}}},
      {"FP8 codes", 33, 264, {{72, kFp8}}},
      {"2 bits, shuffled groups", 33, 128, {{72, affine(2, 16, true)}}},
      {"3 bits, shuffled groups", 33, 160, {{72, affine(3, 32, true)}}},
      {"4 bits, shuffled groups", 33, 136, {{72, affine(4, 32, true)}}},
      {"8 bits, shuffled groups", 33, 128, {{72, affine(8, 64, true)}}},
  });
}

TEST_P(Kernel, LinearJoinsPartsAndAdapters) {
  check_all<LinearCase>({
      {"one row", 1, 64, {{48, kNf4, 16}}},
      {"one row, dense, no adapter", 1, 64, {{48, kNative, 0, true}}},
      {"the narrowest", 5, 8, {{8, kNative, 4}}},
      {"rank 4", 67, 136, {{72, kNf4Double, 4}}},
      {"rank 8 with a bias", 67, 136, {{72, kNative, 8, true}}},
      {"rank 40", 67, 136, {{72, kDense32, 40}}},
      {"ranks 1 and 130", 67, 136, {{72, kNf4, 1}, {40, kNf4, 130}}},
      {"two parts, no adapter", 67, 136, {{72, kNative, 0, true}, {40, kNative}}},
      {"two parts", 130, 128, {{264, kNf4Double, 16}, {264, kNf4Double, 16}}},
      {"three parts, the middle one plain",
       67,
       136,
       {{72, kNf4, 8, true}, {24, kNf4}, {24, kNf4, 8, true}}},
      {"three parts, the first plain", 67, 136, {{72}, {8, kNf4, 40}, {24, kNf4, 4, true}}},
      {"three formats",
       67,
       128,
       {{72, affine(4, 32, true), 16}, {24, kNative, 4}, {40, affine(3, 32, true), 40}}},
      {"dropout", 67, 136, {{72, kNf4, 16}}, 0.5F},
      {"dropout in three parts", 131, 328, {{72, kNf4, 8}, {24, kNf4}, {40, kNf4, 40}}, 0.1F},
      {"rank 64 in three parts", 131, 584, {{520, kNf4, 64}, {24, kNf4, 64}, {40, kNf4, 64}}},
      {"high ranks beside none", 67, 136, {{72, kNf4, 128}, {24, kNf4}, {40, kNf4, 16}}},
      {"rank 48, in two bands of rows", 8300, 16, {{8, kNf4, 48}, {16, kNf4, 48}}},
      {"rank 64 with dropout", 67, 136, {{72, kNf4, 64}, {24, kNf4, 64}}, 0.1F},
      {"rank 32 with dropout", 131, 584, {{72, kNf4, 32}, {24, kNf4, 32}, {40, kNf4, 32}}, 0.1F},
      {"addend apart", 67, 136, {{72, kNf4, 16, true}}, 0, Addend::Apart, 8},
      {"addend in place", 67, 136, {{72, kNf4, 16, true}}, 0, Addend::InPlace, 24},
      {"addend apart, dense", 67, 136, {{72, kNative, 0, true}}, 0, Addend::Apart, 8},
      {"addend in place, dense", 67, 136, {{72, kNative}}, 0, Addend::InPlace, 8},
      {"addend apart, dropout", 67, 136, {{72, kNf4, 8}, {24, kNf4, 8}}, 0.25F, Addend::Apart, 8},
      {"addend in place, dropout", 67, 136, {{72, kNf4, 8}, {24, kNf4, 8}}, 0.25F, Addend::InPlace},
      {"odd head", 37, 64, {{301, kNative}}},
      {"odd head in fp32, with a bias", 37, 64, {{301, kDense32, 0, true}}, 0, Addend::None, 8},
      {"odd head with an adapter", 37, 64, {{301, kNative, 8}}},
      {"odd head with dropout", 37, 64, {{301, kNative, 16, true}}, 0.25F},
      {"three classes", 37, 64, {{3, kDense32, 0, true}}},
      {"one output", 37, 64, {{1, kDense32, 0, true}}},
      {"large", 261, 1096, {{1032, kNf4Double, 16}, {136, kNf4, 16, true}}, 0, Addend::InPlace, 8},
      {"long", 2100, 72, {{40, kNf4Double, 16}, {24, kNf4Double, 8}}, 0.1F},
  });
}

TEST_P(Kernel, LinearTakesWeightsThatAreKeptUnpacked) {
  std::vector<LinearCase> cases = {
      {"no adapter", 33, 136, {{72, kNf4Double, 0, true}}},
      {"three formats",
       67,
       128,
       {{72, affine(4, 32, true), 16, true}, {24, kNative}, {40, kNf4, 40}},
       0,
       Addend::Apart,
       8},
      {"dropout", 67, 136, {{72, kNf4, 8}, {24, kNf4, 8}}, 0.25F, Addend::InPlace},
  };
  for (LinearCase& one : cases) one.is_unpacked = true;
  check_all(cases);
}

TEST_P(Kernel, LinearDecodesFewRows) {
  std::vector<LinearCase> cases = {
      {"one row", 1, 1056, {{264, kNf4Double, 16}, {24, kNf4Double, 16, true}}},
      {"blocks span rows", 3, 96, {{72, kNf4}, {40, kFp4Double, 4}}},
      {"two tiles of rows", 13, 512, {{136, kNf4Double, 40}, {8}, {24, kNf4, 8}, {8}}},
      {"64 rows, in place", 64, 640, {{200, kNf4Double, 16, true}}, 0, Addend::InPlace, 24},
      {"131 rows, apart", 131, 288, {{72, kNf4, 130}}, 0, Addend::Apart, 8},
      {"integers", 5, 320, {{72, affine(2, 32), 8}, {8, affine(3, 64)}, {24, affine(4, 128)}}},
      {"bytes", 33, 288, {{72, affine(8, 0), 16}, {40, kFp8}}},
      {"odd dense head", 2, 320, {{301, kNative, 8, true}}},
      {"three formats",
       20,
       128,
       {{72, affine(4, 32), 16}, {24, kNative, 4}, {40, kNf4, 40}},
       0,
       Addend::InPlace},
      {"nearly a block for each multiprocessor", 17, 64, {{27000, kNf4Double, 16}, {264, kNf4}}},
      {"more blocks than places", 2, 64, {{70000, kNf4Double, 4}}},
      {"no runs", 2, 128, {{72, affine(4, 32, true), 16}}},
      {"too many rows", 300, 64, {{48, kNf4, 16}}},
  };
  for (LinearCase& one : cases) one.decoding = true;
  check_all(cases);
}

TEST_P(Kernel, LinearInFp8IsWithinFivePercent) {
  if (backend().target().compute_capability != 90 || dtype() != DType::BF16) {
    GTEST_SKIP() << "needs bf16 on a Hopper GPU";
  }
  std::vector<LinearCase> cases{
      {"no adapter", 64, 128, {{96}}},
      {"dense", 64, 128, {{96, kNative}}},
      {"ragged rows", 37, 144, {{80, kNf4, 16, true}}},
      {"three parts", 128, 128, {{96, kFp4, 8}, {32, affine(4, 32, true)}, {48, kNf4, 40, true}}},
      {"addend apart", 48, 144, {{80, kNf4}}, 0, Addend::Apart, 8},
      {"addend in place, dropout", 48, 144, {{80, kNf4, 16}}, 0.25F, Addend::InPlace, 8},
      {"large", 272, 1104, {{1040, kNf4Double, 16}, {144, kNf4Double, 16}}, 0, Addend::InPlace},
  };
  for (LinearCase& one : cases) one.fp8 = true;
  check_all(cases);
  for (LinearCase& one : cases) one.is_unpacked = true;
  check_all(cases);
}

struct TrainedLinearCase {
  const char* name;
  int64_t rows;
  int64_t in_features;
  int64_t out_features;
  bool bias;

  void launch(Rig& rig) const {
    const int64_t padding = round_up(out_features, 8) - out_features;
    const Matrix x = rig.input("x", rows, in_features, 8);
    const Matrix dy = rig.input("d:y", rows, out_features, padding + 16);
    rig.fill("padding", dy.column_range(out_features, padding), Grid(rows, padding));
    rig.note("w", Grid(out_features, in_features));
    rig.note("bias", Grid(1, out_features));
    float* weight_grad = rig.accumulator("d:w", out_features, in_features, kFullPrecision);
    float* bias_grad = bias ? rig.accumulator("d:bias", 1, out_features, kFullPrecision) : nullptr;
    rig.launch([&] { rig.backend().linear_weight_backward(x, dy, weight_grad, bias_grad); });
  }

  Grids define(const Grids& in) const {
    return {{"y", (in.at("x") * in.at("w").transposed()) + (Grid(rows, 1, 1) * in.at("bias"))}};
  }
};

TEST_P(Kernel, ATrainedLinearGetsItsGradients) {
  check_all<TrainedLinearCase>({
      {"one row", 1, 64, 8, true},
      {"one output", 37, 64, 1, true},
      {"three classes", 37, 72, 3, true},
      {"odd head", 67, 136, 301, false},
      {"large", 300, 264, 1032, true},
  });
}

}  // namespace
}  // namespace shardtune::test
