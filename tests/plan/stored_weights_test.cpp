// Weight files that do not belong to the model.

#include "runtime/engine/stored_weights.h"

#include "core/shape.h"
#include "io/weights/safetensors.h"
#include "plan/toy_model.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using ::testing::HasSubstr;

std::string refusal_with(const Toy& stored, const Toy& model, const std::string& extra = "") {
  std::vector<Weight> weights = weights_of(*stored.graph());
  weights.push_back({.source = extra, .shape = {stored.hidden}});
  std::vector<NamedTensor> tensors;
  for (const Weight& weight : weights) {
    const std::vector<float> zeros(element_count(weight.shape));
    if (!weight.source.empty())
      tensors.push_back(NamedTensor::of(weight.source, DType::F32, weight.shape, zeros.data()));
  }
  const TemporaryFolder folder;
  folder.write("config.json", "{}");
  write_safetensors(folder / "model.safetensors", tensors);
  return refusal_of(
      [&] { check_stored_weights(WeightStore(folder.path()), weights_of(*model.graph())); });
}

TEST(StoredWeights, MustHaveTheModelsLayersAndNoMore) {
  EXPECT_EQ(refusal_with({.blocks = 10}, {.blocks = 10}), "(accepted)");
  EXPECT_THAT(refusal_with({.blocks = 9}, {.blocks = 10}),
              HasSubstr("no tensor layers.9.norm.weight"));
  EXPECT_THAT(refusal_with({.blocks = 11}, {.blocks = 10}),
              HasSubstr("holds layers.10.norm.weight"));
}

TEST(StoredWeights, ABiasThatTheModelWouldDropIsRefused) {
  EXPECT_THAT(refusal_with({}, {}, "layers.1.o_proj.bias"),
              HasSubstr("holds layers.1.o_proj.bias"));
}

TEST(StoredWeights, AWrongShapeIsNamedWithBoth) {
  EXPECT_THAT(refusal_with({.vocabulary = 68}, {}),
              HasSubstr("embed.weight has the shape [68, 32], but config.json calls for [64, 32]"));
}

}  // namespace
}  // namespace shardtune::test
