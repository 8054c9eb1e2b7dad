// Each objective against TRL's trainer for it, from the same rows and the same adapter.
// preference_parity.py and grpo_parity.py, in scripts/reference, write the cases.

#include <algorithm>

#include "cli/program.h"
#include "core/text.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

constexpr double kTolerance = 1e-3;

Path fixture(const std::string& name) { return source_path("tests/fixtures") / name; }

Words case_names(const std::string& kind) {
  Words names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture(kind) / "cases"))
    names.push_back(entry.path().lexically_relative(fixture("")));
  std::ranges::sort(names);
  return names;
}

Figures movement(const NamedTensor& from, const NamedTensor& to) {
  const std::vector<float> before = from.floats();
  const std::vector<float> after = to.floats();
  Figures moved;
  for (size_t i = 0; i < after.size(); ++i) moved.push_back(double{after[i]} - before[i]);
  return moved;
}

class TrlParity : public Program, public testing::WithParamInterface<std::string> {
 protected:
  TrlParity() {
    for (const char* name : {"start", "other", "head", "scorer"})
      std::filesystem::create_directory_symlink(fixture("preferences") / name, path(name));
    write("rows.jsonl", read_file(folder / "rows.jsonl"));
    write("case.yaml", options.json().dump());
  }

  void train_case(const std::string& flags, int ranks) const {
    const bool samples = record.has("drawn");
    succeed("train case.yaml --train_file rows.jsonl --quantization none --shuffle false " + flags +
                (samples ? set_up_sampling() : ""),
            ranks);
    if (samples) expect_trls_completions();
  }

  // Returns the flags for a model with many end tokens, and for the rewards.
  std::string set_up_sampling() const {
    std::filesystem::copy(fixture("models/llama"), path("model"));
    std::filesystem::copy(fixture("grpo/generation_config.json"), path("model"));
    std::filesystem::create_symlink(fixture("grpo/reward.py"), path("reward"));
    return " --model_name_or_path model --reward_command ./reward";
  }

  void expect_trls_completions() const {
    Json drawn = Json::array();
    for (const JsonObject& row : lines_in(read_file(path("output/completions.jsonl"))))
      drawn.push_back(row.get<Json>("completion_ids"));
    EXPECT_EQ(drawn.dump(), record.text_of("drawn")) << "TRL was given other completions";
  }

  void expect_trls_run() const {
    const PeftAdapter start = read_adapter(path(options.get<std::string>("adapter_name_or_path")));
    const std::vector<NamedTensor> theirs = read_tensors(folder / "end.safetensors");
    const PeftAdapter ours = adapter("output");
    ASSERT_EQ(ours.tensors.size(), theirs.size());
    for (const NamedTensor& first : start.tensors) {
      EXPECT_LT(distance(movement(first, *find_tensor(ours.tensors, first.name)),
                         movement(first, *find_tensor(theirs, first.name))),
                kTolerance)
          << first.name;
    }

    const auto steps = record.get<std::vector<JsonObject>>("steps");
    for (const std::string& metric : steps[0].keys()) {
      if (!is_compared(metric)) continue;
      const Figures found = logged("output", metric);
      ASSERT_EQ(found.size(), steps.size()) << metric;
      for (size_t step = 0; step < steps.size(); ++step) {
        // TRL logs rewards only in the steps that sample.
        if (record.has("drawn") && !steps[step].contains(metric)) continue;
        const auto expected = steps[step].get<double>(metric);
        EXPECT_NEAR(found[step], expected, kTolerance * std::max(0.1, std::abs(expected)))
            << metric << " at step " << step + 1;
      }
    }
  }

  bool is_compared(const std::string& metric) const {
    const auto objective = options.get<std::string>("objective");
    if (objective == "grpo")
      return !has_word("num_tokens step_time clip_ratio/low_min clip_ratio/high_max", metric);
    // Outside DPO, TRL's mean logits take in prompts and padding. Its SimPO logs no NLL but 0.
    if (metric.starts_with("logits/") || metric == "entropy") return objective == "dpo";
    if (metric == "nll_loss") return objective == "orpo";
    // Margins that are all zero give an accuracy that rounding decides.
    if (metric == "rewards/accuracies" && on_gpu())
      return options.has("ref_adapter") || objective != "dpo";
    return metric != "num_tokens";
  }

  const Path folder = fixture(GetParam());
  const JsonObject record = JsonObject::read(folder / "case.json");
  const JsonObject options = record.get<JsonObject>("options");
};
const auto kByFolder = [](const auto& info) { return Path(info.param).filename().string(); };
INSTANTIATE_TEST_SUITE_P(Preferences, TrlParity, testing::ValuesIn(case_names("preferences")),
                         kByFolder);
INSTANTIATE_TEST_SUITE_P(Grpo, TrlParity, testing::ValuesIn(case_names("grpo")), kByFolder);

TEST_P(TrlParity, LossMetricsAndEveryGradientAreTrls) {
  train_case("--micro_batch_tokens auto", 1);
  expect_trls_run();
}

TEST_P(TrlParity, ThreeRanksWithShardingRecomputeAndAccumulationChangeNothing) {
  train_case(fmt::format("--global_batch_size {} --per_device_train_batch_size 1 --sharding full "
                         "--gradient_checkpointing true --micro_batch_tokens as_given",
                         options.get<int64_t>("per_device_train_batch_size")),
             3);
  expect_trls_run();
}

}  // namespace
}  // namespace shardtune::test
