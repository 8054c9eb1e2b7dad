#include "cli/program.h"

namespace shardtune::test {
namespace {

using Report = Program;

TEST_F(Report, ItOverlaysRunsAndWritesOnlyPages) {
  train("small", "--lora_r 2");
  train("large", "--lora_r 4");
  const std::string written_by_training = read_file(path("small/report.html"));
  std::filesystem::remove(path("small/report.html"));
  EXPECT_EQ(succeed("report small").output, "small/report.html\n");
  EXPECT_EQ(read_file(path("small/report.html")), written_by_training);

  EXPECT_EQ(succeed("report small large").output, "report.html\n");
  EXPECT_THAT(read_file(path("report.html")), HasSubstr("<th>lora_r</th><td>2</td><td>4</td>"));
  EXPECT_EQ(succeed("report small large --to pages/both.html").output, "pages/both.html\n");
  EXPECT_THAT(refusal("report small --to small/metrics.jsonl"), HasSubstr(".html file"));
  EXPECT_THAT(refusal("report small nowhere"), HasSubstr("nowhere has no metrics.jsonl"));
}

TEST_F(Report, ItGivesTheRunsStateAndTheStepOfItsAdapter) {
  train("run",
        "--validation_file validation.jsonl --eval_steps 1 --load_best_model_at_end "
        "--greater_is_better --train_file validation.jsonl --max_steps 3");
  const auto page = [&] {
    succeed("report run");
    return read_file(path("run/report.html"));
  };
  EXPECT_THAT(page(), AllOf(HasSubstr("<td>finished</td>"), HasSubstr("<td>of step 1</td>")));

  Json status = JsonObject::read(path("run/status.json")).json();
  status.set("state", "stopped");
  write_json(path("run/status.json"), status);
  EXPECT_THAT(page(), AllOf(HasSubstr("<td>stopped</td>"), Not(HasSubstr("<td>of step"))));
}

}  // namespace
}  // namespace shardtune::test
