// Families whose residual stream outgrows fp16.

#include "cli/program.h"
#include "core/regex.h"
#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

struct LoudModel {
  const char* model;
  const char* branch_ends;  // the tensors that make what is added to the stream
  float gain;
};

void PrintTo(const LoudModel& loud, std::ostream* stream) { *stream << loud.model; }

class Fp16 : public Program, public testing::WithParamInterface<LoudModel> {};
INSTANTIATE_TEST_SUITE_P(, Fp16,
                         testing::Values(LoudModel{"gemma3_text", ".*post_.*norm", 1e5F},
                                         LoudModel{"gemma4_experts", R"(.*post_.*norm\.)", 1e5F},
                                         LoudModel{"t5", R"(.*\.w?o\.weight)", 6e4F}),
                         testing::PrintToStringParamName());

TEST_P(Fp16, TrainsAsFp32DoesThoughTheStreamPassesItsLargestNumber) {
  if (!on_gpu()) GTEST_SKIP() << "needs a GPU";
  const LoudModel& loud = GetParam();
  std::filesystem::copy(path("models") / loud.model, path("loud"));
  std::vector<NamedTensor> tensors = read_tensors(path("loud/model.safetensors"));
  for (NamedTensor& tensor : tensors) {
    if (!Regex(loud.branch_ends).match_start(tensor.name)) continue;
    std::vector<float> values = tensor.floats();
    const bool adds_one = loud.model == std::string_view("gemma3_text");
    for (float& value : values) value = (value + (adds_one ? 1.0F : 0.0F)) * loud.gain;
    tensor = NamedTensor::of_floats(tensor.name, tensor.shape, values);
  }
  write_safetensors(path("loud/model.safetensors"), tensors);

  const std::string flags = "--model_name_or_path loud --quantization none --max_steps 1 --dtype ";
  train("narrow", flags + "fp16");
  train("wide", flags + "fp32");
  EXPECT_LT(distance(logged("narrow", "loss"), logged("wide", "loss")), 2e-3);
  EXPECT_LT(distance(logged("narrow", "grad_norm"), logged("wide", "grad_norm")), 2e-2);
}

}  // namespace
}  // namespace shardtune::test
