// Metrics reach a real MLflow server and the real client of Weights & Biases.

#include <csignal>

#include "cli/program.h"
#include "core/text.h"
#include "support/mock_hub.h"

namespace shardtune::test {
namespace {

Path tool(const std::string& name) { return source_path(".deps/trackers/bin/" + name); }

// Neither may tell its makers of the tests.
const Words kQuiet = {"MLFLOW_DISABLE_TELEMETRY=true", "DO_NOT_TRACK=true",
                      "WANDB_ERROR_REPORTING=false", "WANDB_MODE=offline"};

class Tracking : public Program {
 protected:
  Words training(const std::string& flags) const {
    return kQuiet + variables + command("train run.yaml --output_dir out " + flags);
  }

  std::string train_tracked(const std::string& flags) const {
    Process process(training(flags));
    EXPECT_EQ(process.wait(), 0) << process.errors();
    return process.errors();
  }

  Words variables;
};

class RealTrackers : public Tracking {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(tool("mlflow"))) GTEST_SKIP() << "needs scripts/setup trackers";
  }

  // What a tracker's own client reads back.
  std::vector<JsonObject> read_back(const std::string& tracker, const std::string& place) const {
    Process reader(kQuiet +
                   Words{tool("python"), source_path("tests/cli/read_tracker.py"), tracker, place});
    EXPECT_EQ(reader.wait(), 0) << reader.errors();
    return JsonObject::parse(reader.output(), "the runs").get<std::vector<JsonObject>>("runs");
  }

  static Figures curve(const JsonObject& run, const std::string& metric, const char* axis) {
    return run.get<JsonObject>("curves").get<JsonObject>(metric).get<Figures>(axis);
  }

  // Stops the run by a signal once it has logged some rows, and returns its step.
  int train_and_stop(const std::string& flags) const {
    Process process(training(flags + " --max_steps 100000"));
    EXPECT_TRUE(eventually([&] { return contains(process.errors(), "step 3/"); }));
    ::kill(-process.pid(), SIGINT);
    EXPECT_EQ(process.wait(), 75) << process.errors();
    EXPECT_THAT(process.errors(), Not(HasSubstr("report_to")));
    return static_cast<int>(logged("out", "step").back());
  }

  static std::string go_on(int step) {
    return fmt::format(" --resume_from_checkpoint out/checkpoints/step-{:06}.h5 --max_steps {}",
                       step, step + 2);
  }
};

TEST_F(RealTrackers, AResumedRunContinuesItsCurveInMlflow) {
  std::string url = MockHub().url();  // a port that is free
  Process server(kQuiet + Words{"MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false", tool("mlflow"),
                                "server", "--workers", "1", "--port",
                                url.substr(url.rfind(':') + 1), "--backend-store-uri",
                                "sqlite:///" + path("mlflow.db").string(), "--no-serve-artifacts",
                                "--default-artifact-root", path("files")});
  ASSERT_TRUE(eventually([&] { return contains(server.errors(), "startup complete"); }))
      << server.errors();
  variables = {"MLFLOW_TRACKING_URI=" + url + "/"};
  const std::string flags =
      "--report_to mlflow,tensorboard --run_name first --tracker_project \u00e9&p "
      "--validation_file validation.jsonl";
  const int step = train_and_stop(flags);
  EXPECT_EQ(read_back("mlflow", url).at(0).get<std::string>("status"), "KILLED");
  train_tracked(flags + go_on(step));

  // Another run begins to report only when it resumes, and diverges.
  succeed("train run.yaml --output_dir late --max_steps 2");
  Process late(
      training("--output_dir late --report_to mlflow --learning_rate 1e30 --max_steps 30 "
               "--resume_from_checkpoint late/checkpoints/step-000002.h5"));
  EXPECT_EQ(late.wait(), 1) << late.errors();

  const std::vector<JsonObject> runs = read_back("mlflow", url);
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[0].get<std::string>("name"), "first");
  EXPECT_EQ(runs[0].get<std::string>("project"), "\u00e9&p");
  EXPECT_EQ(runs[0].get<std::string>("status"), "FINISHED");
  EXPECT_EQ(runs[0].get<JsonObject>("options").get<std::string>("task"), "causal_lm");
  for (const char* metric : {"loss", "eval_loss"}) {
    EXPECT_EQ(curve(runs[0], metric, "steps"), logged("out", "step", metric));
    EXPECT_EQ(curve(runs[0], metric, "values"), logged("out", metric));
  }
  EXPECT_THAT(files_in("out/tensorboard"), testing::SizeIs(2));
  EXPECT_EQ(runs[1].get<std::string>("status"), "FAILED");
  EXPECT_EQ(curve(runs[1], "loss", "steps"), logged("late", "step"));
}

TEST_F(RealTrackers, AResumedRunContinuesItsCurveInWandb) {
  variables = {"SHARDTUNE_PYTHON=" + tool("python").string(), "WANDB_PROJECT=parrots",
               "WANDB_CACHE_DIR=" + path("cache").string()};
  const std::string flags = "--report_to wandb --validation_file validation.jsonl";
  const int step = train_and_stop(flags);
  train_tracked(flags + go_on(step));

  const std::vector<JsonObject> runs = read_back("wandb", path("out/wandb"));
  ASSERT_EQ(runs.size(), 1);
  EXPECT_EQ(runs[0].get<std::string>("name"), "out");
  EXPECT_EQ(runs[0].get<std::string>("project"), "parrots");
  EXPECT_EQ(runs[0].get<std::string>("x_axis"), "train/global_step");
  EXPECT_EQ(runs[0].get<JsonObject>("options").get<std::string>("task"), "causal_lm");
  EXPECT_EQ(curve(runs[0], "train/loss", "steps"), logged("out", "step", "loss"));
  EXPECT_EQ(curve(runs[0], "train/loss", "values"), logged("out", "loss"));
  EXPECT_EQ(curve(runs[0], "eval/loss", "values"), logged("out", "eval_loss"));
}

TEST_F(Tracking, NoTrackersFailureEndsARun) {
  MockHub server;
  server.edit([](auto& contents) {
    contents.tamper = [](const auto&, auto& reply) { reply = {401, {}, "who are you?"}; };
  });
  write("out/tensorboard", "no folder");
  variables = {"MLFLOW_TRACKING_URI=" + server.url(), "MLFLOW_TRACKING_TOKEN=secret",
               "SHARDTUNE_PYTHON=" + path("absent").string()};
  EXPECT_THAT(train_tracked("--report_to tensorboard,mlflow,wandb"),
              AllOf(HasSubstr("report_to: tensorboard: "), HasSubstr("401: who are you?"),
                    HasSubstr("report_to: wandb: cannot start"), Not(HasSubstr("secret"))));
  EXPECT_FALSE(adapter("out").tensors.empty());
  EXPECT_EQ(server.take_requests().at(0).authorization, "Bearer secret");

  variables = {"MLFLOW_TRACKING_URI=" + server.url(), "MLFLOW_TRACKING_USERNAME=a",
               "MLFLOW_TRACKING_PASSWORD=b", "SHARDTUNE_PYTHON=false"};
  EXPECT_THAT(train_tracked("--report_to mlflow,wandb"), HasSubstr("report_to: wandb: false has"));
  EXPECT_EQ(server.take_requests().at(0).authorization, "Basic YTpi");
}

TEST_F(Tracking, AServerThatComesBackGetsEveryRow) {
  MockHub server;
  int refusals = 2;
  int batches = 0;
  server.edit([&](auto& contents) {
    contents.tamper = [&](const auto& request, auto& reply) {
      reply = {.body =
                   R"({"experiment": {"experiment_id": "1"}, "run": {"info": {"run_id": "r"}}})"};
      if (!request.path.ends_with("log-batch") || !contains(request.body, "\"grad_norm")) return;
      if (refusals-- > 0) reply = {503};
      batches += reply.status == 200 ? 1 : 0;
    };
  });
  variables = {"MLFLOW_TRACKING_URI=" + server.url()};
  const std::string log = train_tracked("--report_to mlflow --max_steps 40 --save_steps 1");
  EXPECT_EQ(count_occurrences(log, "report_to: mlflow"), 1) << log;
  EXPECT_THAT(server.take_requests().back().body, HasSubstr("FINISHED"));
  EXPECT_EQ(batches, 40);
}

TEST_F(Tracking, MlflowWithoutAServerIsRefusedAtOnce) {
  Process process(Words{"MLFLOW_TRACKING_URI=mlruns"} + training("--report_to mlflow"));
  EXPECT_EQ(process.wait(), 2);
  EXPECT_THAT(process.errors(), HasSubstr("set MLFLOW_TRACKING_URI"));
}

}  // namespace
}  // namespace shardtune::test
