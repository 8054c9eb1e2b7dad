// Training on any packed format is training on the weights that it unpacks to.

#include <algorithm>
#include <random>

#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"
#include "models/reference_case.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

constexpr int64_t kGroup = 32;
constexpr int64_t kCodesPerWord = 8;

struct Scheme {
  std::string name;
  Quantization on_load = Quantization::None;
  std::string stored;  // a quantization_config
};

std::vector<Scheme> schemes() {
  return {{"nf4", Quantization::Nf4},
          {"fp4", Quantization::Fp4},
          {"int8", Quantization::Int8},
          {.name = "gptq",
           .stored = R"({"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": true,
                         "sym": false, "checkpoint_format": "gptq_v2"})"},
          {.name = "awq",
           .stored = R"({"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm",
                         "zero_point": true})"}};
}

std::string module_of(const NamedTensor& weight) {
  return weight.name.substr(0, weight.name.rfind('.'));
}

bool is_projection(const NamedTensor& tensor) { return module_of(tensor).ends_with("_proj"); }

// Any bits are valid codes, so these need no quantizer. Each linear has an order of its own.
std::vector<NamedTensor> random_codes(const NamedTensor& weight, bool gptq, std::mt19937& random) {
  const int64_t out = weight.shape[0];
  const int64_t in = weight.shape[1];
  const auto integers = [&](const std::string& name, const std::vector<int64_t>& shape) {
    std::vector<uint32_t> words(element_count(shape));
    std::ranges::generate(words, std::ref(random));
    return NamedTensor::of(module_of(weight) + name, DType::I32, shape, words.data());
  };
  std::vector<uint16_t> scales(in / kGroup * out);
  for (uint16_t& scale : scales)
    scale = float_to_f16(std::uniform_real_distribution(0.01F, 0.03F)(random));
  std::vector<NamedTensor> tensors = {gptq ? integers(".qweight", {in / kCodesPerWord, out})
                                           : integers(".qweight", {in, out / kCodesPerWord}),
                                      integers(".qzeros", {in / kGroup, out / kCodesPerWord}),
                                      NamedTensor::of(module_of(weight) + ".scales", DType::F16,
                                                      {in / kGroup, out}, scales.data())};
  if (!gptq) return tensors;
  std::vector<int32_t> groups(in);
  for (int32_t k = 0; k < in; ++k) groups[k] = k / static_cast<int32_t>(kGroup);
  std::ranges::shuffle(groups, random);
  tensors.push_back(NamedTensor::of(module_of(weight) + ".g_idx", DType::I32, {in}, groups.data()));
  return tensors;
}

void write_packed_llama(const Scheme& scheme, const TemporaryFolder& folder) {
  std::string config = read_file(model_fixture("llama") / "config.json");
  if (!scheme.stored.empty()) config.insert(1, R"("quantization_config": )" + scheme.stored + ",");
  folder.write("config.json", config);
  std::mt19937 random(scheme.name.size());
  std::vector<NamedTensor> tensors;
  for (const NamedTensor& tensor : read_tensors(model_fixture("llama") / "model.safetensors")) {
    const bool packs = !scheme.stored.empty() && is_projection(tensor);
    const auto parts =
        packs ? random_codes(tensor, scheme.name == "gptq", random) : std::vector{tensor};
    tensors.insert(tensors.end(), parts.begin(), parts.end());
  }
  write_safetensors(folder / "model.safetensors", tensors);
}

void write_unpacked_llama(const Scheme& scheme, const WeightStore& packed,
                          const TemporaryFolder& folder) {
  folder.write("config.json", read_file(model_fixture("llama") / "config.json"));
  std::vector<NamedTensor> tensors = read_tensors(model_fixture("llama") / "model.safetensors");
  for (NamedTensor& tensor : tensors) {
    if (!is_projection(tensor)) continue;
    const int64_t out = tensor.shape[0];
    const int64_t in = tensor.shape[1];
    const auto stored = packed.packed_layout(module_of(tensor), out, in);
    const PackedLayout layout =
        stored.value_or(layout_for(scheme.on_load, true, out, in, DType::F32));
    std::vector<std::byte> bytes(packed_bytes(layout));
    if (stored) {
      packed.import_packed(module_of(tensor), layout, bytes.data());
    } else {
      quantize(tensor.bytes.data(), tensor.dtype, layout, bytes.data());
    }
    std::vector<float> values(out * in);
    unpack_rows({layout, bytes.data()}, 0, out, values.data(), in);
    tensor = NamedTensor::of_floats(tensor.name, tensor.shape, values);
  }
  write_safetensors(folder / "model.safetensors", tensors);
}

// One row of `tokens` tokens, each with a label.
MicroBatch row_of(int32_t tokens) {
  MicroBatch batch;
  for (int32_t i = 0; i < tokens; ++i) {
    batch.tokens.ids.push_back((7 * i + 5) % 301);
    batch.tokens.positions.push_back(i);
    batch.label_rows.push_back(i);
    batch.labels.push_back((11 * i + 3) % 301);
  }
  batch.tokens.offsets.push_back(tokens);
  return batch;
}

void expect_same_steps(DeviceKind device, const Scheme& scheme) {
  const TemporaryFolder packed_folder;
  const TemporaryFolder unpacked_folder;
  write_packed_llama(scheme, packed_folder);
  const ReferenceCase packed("llama", packed_folder.path());
  write_unpacked_llama(scheme, packed.store, unpacked_folder);
  const ReferenceCase unpacked("llama", unpacked_folder.path());

  const Bucket limits = sizes_of(row_of(300));
  CaseRun run(packed, {.device = device, .quantization = scheme.on_load, .limits = limits});
  CaseRun plain(unpacked, {.limits = limits});
  for (const int32_t tokens : {1, 300}) {
    const CaseRun::Step ours = run.step({row_of(tokens)});
    const CaseRun::Step expected = plain.step({row_of(tokens)});
    EXPECT_NEAR(ours.loss, expected.loss, 1e-4);
    for (const NamedTensor& gradient : expected.gradients) {
      // A lone token attends to itself whatever its query and key are.
      const auto scores = testing::ContainsRegex("[qk]_proj");
      if (tokens == 1 && testing::Value(gradient.name, scores)) continue;
      Distance distance;
      distance.add(find_tensor(ours.gradients, gradient.name)->floats(), gradient.floats());
      EXPECT_GT(distance.whole, 0) << gradient.name;
      EXPECT_LT(distance.relative(), 1e-4) << gradient.name << " at " << tokens << " tokens";
    }
  }
}

class Quantized : public ::testing::TestWithParam<DeviceKind> {};

TEST_P(Quantized, GradientsAreThoseOfTheUnpackedModelForOneTokenAndForMany) {
  if (GetParam() == DeviceKind::Cuda && count_gpus().count == 0)
    GTEST_SKIP() << count_gpus().why_none;
  for (const Scheme& scheme : schemes()) {
    SCOPED_TRACE(scheme.name);
    expect_same_steps(GetParam(), scheme);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Quantized, ::testing::Values(DeviceKind::Cpu));
INSTANTIATE_TEST_SUITE_P(Gpu, Quantized, ::testing::Values(DeviceKind::Cuda));

}  // namespace
}  // namespace shardtune::test
