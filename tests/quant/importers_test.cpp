// Folders packed by each format's own library (scripts/reference/stored_formats.py).

#include <algorithm>
#include <cmath>
#include <functional>

#include "io/weights/safetensors.h"
#include "io/weights/stored_quantization.h"
#include "support/files.h"
#include "support/packed.h"
#include "support/stored_formats.h"

namespace shardtune::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

constexpr const char* kDownProjection = "model.layers.0.mlp.down_proj";

class StoredFormat : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, StoredFormat, testing::ValuesIn(kStoredFormats),
                         [](const auto& info) { return info.param; });

TEST_P(StoredFormat, UnpacksToTheValuesOfItsLibrary) {
  const Path folder = stored_format_path(GetParam());
  const std::vector<float> expected =
      find_tensor(read_tensors(folder / "expected.safetensors"), "unpacked")->floats();
  const std::vector<float> values =
      Packed::imported(WeightStore(folder), kDownProjection, 64, 128).unpacked();
  // bitsandbytes multiplies int8's three factors in another order. All else is exact.
  const float tolerance = GetParam() == std::string_view("bnb_int8") ? 0x1p-22F : 0;
  ASSERT_EQ(values.size(), expected.size());
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_NEAR(values[i], expected[i], tolerance * std::fabs(expected[i])) << "element " << i;
  }
}

TEST_P(StoredFormat, HasTheLayoutsThatItsSettingsAlonePredict) {
  const Path folder = stored_format_path(GetParam());
  const WeightStore store(folder);
  const std::optional<StoredQuantization> settings = StoredQuantization::read(folder);
  if (!settings) FAIL() << "not seen as quantized";
  for (const char* name : {"q_proj", "k_proj", "v_proj", "o_proj"}) {
    const std::string module = fmt::format("model.layers.1.self_attn.{}", name);
    EXPECT_EQ(settings->layout_of(module, 64, 64), store.packed_layout(module, 64, 64)) << module;
  }
  EXPECT_EQ(store.packed_layout("lm_head", 32, 64), std::nullopt);
}

TEST_P(StoredFormat, IsRefusedForAModelOfOtherSizes) {
  const WeightStore store(stored_format_path(GetParam()));
  EXPECT_THAT(refusal_of([&] { store.packed_layout(kDownProjection, 128, 64); }),
              AllOf(HasSubstr(kDownProjection), HasSubstr("call")));
}

// A fixture with other settings, and perhaps other tensors.
std::string refusal_with(const char* format, std::string_view settings,
                         const std::function<void(NamedTensor&)>& edit = {}) {
  const TemporaryFolder folder;
  folder.write("config.json", fmt::format(R"({{"quantization_config": {{{}}}}})", settings));
  std::vector<NamedTensor> tensors = read_tensors(stored_format_path(format) / "model.safetensors");
  if (edit) std::ranges::for_each(tensors, edit);
  write_safetensors(folder / "model.safetensors", tensors);
  return refusal_of(
      [&] { Packed::imported(WeightStore(folder.path()), kDownProjection, 64, 128); });
}

TEST(StoredSettings, ThatContradictTheTensorsOrAreUnknownAreRefusedByName) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"awq", "", "has no quantization_config"},
      {"awq", R"("quant_method": "hqq")", "hqq"},
      {"awq", R"("quant_method": "compressed-tensors")", "config_groups"},
      {"awq", R"("quant_method": "awq", "version": "GEMV")", "GEMV"},
      {"awq", R"("quant_method": "awq", "group_size": 64)", "qzeros is int32 [4, 8]"},
      {"awq", R"("quant_method": "gptq", "group_size": 32)", "qweight is int32 [128, 8]"},
      {"gptq_3", R"("bits": 5)", "\"bits\": 5"},
      {"gptq_3", R"("bits": 4, "group_size": 32)", "call for int32 [16, 64]"},
      {"gptq_3", R"("bits": 3, "group_size": 0)", "group_size"},
      {"gptq_3", R"("bits": 3, "checkpoint_format": "bitblas")", "bitblas"},
      {"gptq_3", R"("bits": 4, "is_marlin_format": true)", "down_proj.B is missing"},
      {"gptq_4_act_order", R"("bits": 4, "group_size": 32)", "desc_act is false"},
      {"block_fp8", R"("quant_method": "fp8")", "call for floats [1, 1]"},
      {"block_fp8", R"("quant_method": "fp8", "weight_block_size": [8])", "weight_block_size"},
      {"block_fp8", R"("quant_method": "fp8", "fmt": "e5m2")", "e5m2"},
      {"block_fp8", R"("quant_method": "mxfp4")", "down_proj.blocks is missing"},
      {"marlin", R"("quant_method": "marlin", "sym": false)", "symmetric"},
      {"bnb_nf4", R"("load_in_4bit": true)", "bitsandbytes__fp4 is missing"},
      {"bnb_nf4", R"("load_in_4bit": true, "bnb_4bit_quant_type": "nf4")", "double_quant is false"},
      {"bnb_nf4", R"("load_in_8bit": true)", "call for int8"}};
  for (const auto& [format, settings, message] : cases) {
    EXPECT_THAT(refusal_with(format, settings), HasSubstr(message)) << settings;
  }
}

TEST(StoredSettings, OfCompressedTensorsAreRefusedWhereTheyMeanOtherNumbers) {
  const std::vector<std::array<const char*, 3>> cases = {
      {R"("num_bits": 4)", "", "(accepted)"},
      {R"("num_bits": 5)", "", "num_bits"},
      {R"("num_bits": 8)", "", "call for int32 [64, 32]"},
      {R"("num_bits": 8, "type": "float")", "", "float-quantized"},
      {R"("num_bits": 4, "type": "float")", "", "floats of 8 bits"},
      {R"("num_bits": 4, "strategy": "block")", "", "block"},
      {R"("num_bits": 4, "symmetric": false)", "", "weight_zero_point is missing"},
      {R"("num_bits": 4, "actorder": "group")", "", "weight_g_idx is missing"},
      {R"("num_bits": 4)", R"(, "ignore": ["re:.*mlp"])", "no scheme is for it"},
      {R"("num_bits": 4)", R"(, "transform_config": {"config_groups": {}})", "transform_config"},
      {R"("num_bits": 4)", R"(, "sparsity_config": {"format": "sparse-24-bitmask"})", "sparse-24"}};
  for (const auto& [weights, more, message] : cases) {
    const std::string settings = fmt::format(
        R"("quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups":
           {{"group_0": {{"targets": ["Linear"], "weights": {{"group_size": 32, {}}}}}}}{})",
        weights, more);
    EXPECT_THAT(refusal_with("compressed_w4", settings), HasSubstr(message)) << settings;
  }
}

TEST(StoredSettings, ThatOnlyChooseAKernelAreAccepted) {
  EXPECT_EQ(refusal_with("gptq_3", R"("quant_method": "gptq", "bits": 3, "group_size": 32,
      "use_exllama": true, "exllama_config": {"version": 2}, "use_triton": true,
      "backend": "marlin", "use_cuda_fp16": true)"),
            "(accepted)");
  EXPECT_EQ(refusal_with("awq", R"("w_bit": 4, "q_group_size": 32, "zero_point": true,
      "version": "GEMM", "do_fuse": true, "backend": "autoawq")"),
            "(accepted)");
}

TEST(StoredTensors, WithImpossibleValuesAreRefused) {
  const auto fill = [](const char* suffix) {
    return [=](NamedTensor& tensor) {
      if (tensor.name.ends_with(suffix)) std::ranges::fill(tensor.bytes, std::byte{0x7f});
    };
  };
  const char* gptq = R"("bits": 4, "group_size": 32, "desc_act": true)";
  EXPECT_THAT(refusal_with("gptq_4_act_order", gptq, fill("g_idx")), HasSubstr("but there are 4"));
  EXPECT_THAT(refusal_with("gptq_4_act_order", gptq, fill("scales")),
              HasSubstr("down_proj: it holds NaN"));
  EXPECT_THAT(refusal_with("bnb_int8", R"("load_in_8bit": true)", fill("weight_format")),
              HasSubstr("row-major"));
  EXPECT_THAT(refusal_with("bnb_fp4", R"("load_in_4bit": true)", fill("quant_map")),
              HasSubstr("quant_map"));
  EXPECT_THAT(refusal_with("bnb_fp4", R"("load_in_4bit": true)", fill("__fp4")),
              HasSubstr("is damaged"));
}

TEST(CompressedTensors, PatternsMayNameATextModelAsItsFolderDoes) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"quantization_config": {
      "quant_method": "compressed-tensors", "format": "pack-quantized",
      "ignore": ["language_model.model.k"], "config_groups": {"g": {
        "targets": ["re:language_model.model"], "weights": {"num_bits": 4, "group_size": 32}}}}})");
  const std::optional<StoredQuantization> stored = StoredQuantization::read(folder.path());
  ASSERT_TRUE(stored);
  EXPECT_TRUE(stored->layout_of("model.language_model.q", 32, 32));
  EXPECT_FALSE(stored->layout_of("model.language_model.k", 32, 32));
}

TEST(CompressedTensors, ActOrderGivesEachInputItsGroupsScale) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"quantization_config": {
      "quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"g": {
        "targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 4, "actorder": "group"}}}}})");
  const uint32_t codes = 0x79999999;  // seven ones, and minus one
  const std::vector<int32_t> groups = {1, 0, 0, 1, 1, 0, 0, 1};
  write_safetensors(
      folder / "model.safetensors",
      std::vector{NamedTensor::of("m.weight_packed", DType::I32, {1, 1}, &codes),
                  NamedTensor::of("m.weight_g_idx", DType::I32, {8}, groups.data()),
                  NamedTensor::of_floats("m.weight_scale", {1, 2}, std::vector{2.0F, 3.0F})});
  EXPECT_THAT(Packed::imported(WeightStore(folder.path()), "m", 1, 8).unpacked(),
              testing::ElementsAre(3, 2, 2, 3, 3, 2, 2, -3));
}

TEST(Gptq, VersionOneStoresEachZeroPointLessOne) {
  for (const auto& [format, zeros] : {std::pair{"gptq", 0x77777777U}, {"gptq_v2", 0x88888888U}}) {
    const TemporaryFolder folder;
    folder.write(
        "quantize_config.json",
        fmt::format(R"({{"bits": 4, "group_size": -1, "checkpoint_format": "{}"}})", format));
    const std::vector<uint32_t> nines(8, 0x99999999);
    write_safetensors(
        folder / "gptq_model-4bit--1g.safetensors",
        std::vector{NamedTensor::of("m.qweight", DType::I32, {1, 8}, nines.data()),
                    NamedTensor::of("m.qzeros", DType::I32, {1, 1}, &zeros),
                    NamedTensor::of_floats("m.scales", {1, 8}, std::vector(8, 0.5F))});
    EXPECT_THAT(Packed::imported(WeightStore(folder.path()), "m", 8, 8).unpacked(), Each(0.5F));
  }
}

}  // namespace
}  // namespace shardtune::test
