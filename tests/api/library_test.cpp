#include "shardtune/shardtune.h"
#include "support/files.h"

namespace shardtune {
namespace {

TEST(Library, TrainsReportsEachRowAndReturnsTheStatus) {
  const test::TemporaryFolder folder;
  setenv("SHARDTUNE_CACHE", (folder / "cache").c_str(), 1);
  std::vector<double> steps;
  TrainingRun run{
      .config_file = folder.write("run.yaml", "max_steps: 9\nlogging_steps: 2\ndevice: cpu"),
      .options = {{"model_name_or_path", test::source_path("tests/fixtures/models/llama")},
                  {"train_file", folder.write("rows.jsonl", R"({"text": "one two"})")},
                  {"output_dir", folder / "out"},
                  {"max_steps", "3"}},
      .on_metrics = [&](const std::map<std::string, double>& row) {
        steps.push_back(row.at("step"));
      }};
  EXPECT_EQ(train(run), 0);
  EXPECT_THAT(steps, testing::ElementsAre(2, 3));
  EXPECT_TRUE(std::filesystem::exists(folder / "out/adapter/adapter_model.safetensors"));

  run.options["lora_r"] = "none";
  EXPECT_EQ(train(run), 2);
}

}  // namespace
}  // namespace shardtune
