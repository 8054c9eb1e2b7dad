// A run whose weights are damaged, or have diverged, never passes as good.

#include <cmath>

#include "cli/program.h"
#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

using BrokenRun = Program;

TEST_F(BrokenRun, ABaseTensorThatIsNotFiniteIsNamedAsItLoads) {
  const Path good = source_path("tests/fixtures/models/llama");
  fs::copy(good, path("damaged"));
  for (const char* name : {"model.norm.weight", "model.embed_tokens.weight",
                           "model.layers.1.mlp.up_proj.weight", "lm_head.weight"}) {
    std::vector<NamedTensor> tensors = read_tensors(good / "model.safetensors");
    NamedTensor& tensor = *std::ranges::find(tensors, name, &NamedTensor::name);
    const float bad = tensor.shape.size() == 1 ? INFINITY : NAN;
    from_float(&bad, 1, tensor.dtype,
               &tensor.bytes.at(tensor.bytes.size() - size_of(tensor.dtype)));
    write_safetensors(path("damaged/model.safetensors"), tensors);
    EXPECT_THAT(refusal("train run.yaml --quantization none --model_name_or_path damaged"),
                HasSubstr(std::string(name) + " holds NaN or infinite values"));
  }
}

}  // namespace
}  // namespace shardtune::test
