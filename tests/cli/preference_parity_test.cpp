// Each preference objective against TRL's trainer for it, from the same rows and the same adapter.
// scripts/reference/preference_parity.py writes the cases.

#include <algorithm>

#include "cli/program.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

constexpr double kTolerance = 1e-3;

Path fixture(const std::string& name) { return source_path("tests/fixtures/preferences") / name; }

Words case_names() {
  Words names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("cases")))
    names.push_back(entry.path().filename());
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
      std::filesystem::create_directory_symlink(fixture(name), path(name));
    write("rows.jsonl", read_file(folder / "rows.jsonl"));
    write("case.yaml", options.json().dump());
  }

  void train_case(const std::string& flags, int ranks) const {
    succeed("train case.yaml --train_file rows.jsonl --quantization none --shuffle false " + flags,
            ranks);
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
        const auto expected = steps[step].get<double>(metric);
        EXPECT_NEAR(found[step], expected, kTolerance * std::max(0.1, std::abs(expected)))
            << metric << " at step " << step + 1;
      }
    }
  }

  bool is_compared(const std::string& metric) const {
    const auto objective = options.get<std::string>("objective");
    // Outside DPO, TRL's mean logits take in prompts and padding. Its SimPO logs no NLL but 0.
    if (metric.starts_with("logits/") || metric == "entropy") return objective == "dpo";
    if (metric == "nll_loss") return objective == "orpo";
    // Margins that are all zero give an accuracy that rounding decides.
    if (metric == "rewards/accuracies" && on_gpu())
      return options.has("ref_adapter") || objective != "dpo";
    return metric != "num_tokens";
  }

  const Path folder = fixture("cases") / GetParam();
  const JsonObject record = JsonObject::read(folder / "case.json");
  const JsonObject options = record.get<JsonObject>("options");
};
INSTANTIATE_TEST_SUITE_P(, TrlParity, testing::ValuesIn(case_names()),
                         [](const auto& info) { return info.param; });

TEST_P(TrlParity, LossMetricsAndEveryGradientAreTrls) {
  train_case("", 1);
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
