// Every family and task against transformers and PEFT, on every back end.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "infer/greedy.h"
#include "models/reference_case.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

constexpr float kLossTolerance = 1e-4F;
constexpr double kGradientTolerance = 1e-3;
// One label's loss or logit has no mean to smooth it, and sees rope's angles at full length.
constexpr float kLabelTolerance = 2e-4F;

std::string base_of(const Conditions& conditions) {
  return conditions.quantization == Quantization::None ? "plain" : "nf4";
}

std::string describe(const Conditions& conditions) {
  return fmt::format("{}, recompute {}, graphs {}", base_of(conditions),
                     conditions.recompute == Recompute::On, conditions.cuda_graphs);
}

class Parity : public ::testing::TestWithParam<std::tuple<DeviceKind, std::string>> {
 protected:
  void SetUp() override {
    if (device_ == DeviceKind::Cuda && count_gpus().count == 0)
      GTEST_SKIP() << count_gpus().why_none;
  }

  std::vector<Conditions> all_conditions(DType dtype) const {
    std::vector<Conditions> all;
    for (const Quantization quantization : {Quantization::None, Quantization::Nf4}) {
      for (const Recompute recompute : {Recompute::Off, Recompute::On}) {
        all.push_back({device_, dtype, quantization, recompute, false});
        if (device_ == DeviceKind::Cuda)
          all.push_back({device_, dtype, quantization, recompute, true});
      }
    }
    return all;
  }

  void expect_reference_step(const CaseRun::Step& step, const std::string& base) const {
    EXPECT_NEAR(step.loss, case_.record.get<JsonObject>(base).get<double>("loss"), kLossTolerance);
    const auto has_gradient = [&](const NamedTensor& tensor) {
      return find_tensor(case_.tensors, base + "." + tensor.name) != nullptr;
    };
    EXPECT_EQ(step.gradients.size(), std::ranges::count_if(case_.adapter.tensors, has_gradient));
    for (const NamedTensor& gradient : step.gradients) {
      EXPECT_LT(Distance().add(gradient.floats(), case_.expected(base, gradient.name)).relative(),
                kGradientTolerance)
          << gradient.name;
    }
  }

  DeviceKind device_ = std::get<0>(GetParam());
  ReferenceCase case_{std::get<1>(GetParam())};
};

TEST_P(Parity, LossAndEveryGradientArePefts) {
  for (const Conditions& conditions : all_conditions(DType::F32)) {
    SCOPED_TRACE(describe(conditions));
    CaseRun run(case_, conditions);
    expect_reference_step(run.step({case_.batch()}), base_of(conditions));
    // The same rows in uneven parts, one of them empty, and then a replay of the first graph.
    expect_reference_step(run.step({case_.batch(0, 1), {}, case_.batch(1)}), base_of(conditions));
    expect_reference_step(run.step({case_.batch()}), base_of(conditions));
  }
}

TEST_P(Parity, EvaluationGivesEachLabelsLossAndLogits) {
  CaseRun run(case_, {.device = device_});
  EXPECT_THAT(run.result(programs::kEvaluate, case_.batch()),
              Pointwise(FloatNear(kLabelTolerance), case_.expected("plain", "losses")));
  if (is_classifier(case_.objective->row().head)) {
    EXPECT_THAT(run.result(programs::kEvaluate, case_.batch(), results::kLogits),
                Pointwise(FloatNear(kLabelTolerance), case_.expected("plain", "logits")));
  }
}

TEST_P(Parity, RecomputeReachesEveryAdapterFromItsUsualStart) {
  std::vector<NamedTensor> tensors = case_.adapter.tensors;
  const auto is_b = [](const NamedTensor& t) { return t.name.ends_with("lora_B.weight"); };
  for (NamedTensor& tensor : tensors) {
    if (is_b(tensor)) std::ranges::fill(tensor.bytes, std::byte{0});
  }
  CaseRun run(case_, {.device = device_, .recompute = Recompute::On});
  run.load(tensors);
  for (const NamedTensor& gradient : run.step({case_.batch()}).gradients) {
    const std::vector<float> values = gradient.floats();
    const bool moves = std::ranges::any_of(values, [](float value) { return std::abs(value) > 0; });
    EXPECT_TRUE(moves || !is_b(gradient)) << gradient.name;
  }
}

// A run's limits follow from its max_steps, which a resume may raise.
TEST(CpuPadding, DoesNotDependOnHowMuchRoomThePlanHas) {
  const ReferenceCase reference("llama");
  for (size_t rows = 1; rows <= reference.rows.size(); ++rows) {
    const MicroBatch batch = reference.batch(0, rows);
    CaseRun tight(reference, {.limits = sizes_of(batch), .has_room_to_spare = false});
    CaseRun roomy(reference, {});
    EXPECT_TRUE(tight.step({batch}).gradients == roomy.step({batch}).gradients) << rows << " rows";
  }
}

// PEFT has no dropout on experts, so the loss's own slope is the reference.
TEST(ExpertDropout, TheBackwardPassDropsWhatTheForwardPassDid) {
  ReferenceCase reference("granitemoe");
  reference.adapter.config.dropout = 0.5;
  MicroBatch batch = reference.batch(0, 3);
  batch.tokens.dropout_keys.resize(batch.tokens.ids.size());
  std::iota(batch.tokens.dropout_keys.begin(), batch.tokens.dropout_keys.end(), 0);
  CaseRun run(reference, {});
  for (const NamedTensor& gradient : run.step({batch}).gradients) {
    const std::vector<float> slope = gradient.floats();
    const float squares = std::inner_product(slope.begin(), slope.end(), slope.begin(), 0.0F);
    const float step = 0.01F / std::sqrt(squares);
    const auto loss_after = [&](float move) {
      std::vector<NamedTensor> tensors = reference.adapter.tensors;
      NamedTensor& moved = *std::ranges::find(tensors, gradient.name, &NamedTensor::name);
      std::vector<float> values = moved.floats();
      for (size_t i = 0; i < values.size(); ++i) values[i] += move * slope[i];
      moved = NamedTensor::of_floats(moved.name, moved.shape, values);
      run.load(tensors);
      return run.step({batch}).loss;
    };
    EXPECT_NEAR((loss_after(step) - loss_after(-step)) / (2 * step), squares, 0.02 * squares)
        << gradient.name;
  }
}

class Bf16Parity : public Parity {};

// The error of the loss is taken over each label's, since errors can cancel in their mean.
TEST_P(Bf16Parity, ErrorIsAtMostTwicePefts) {
  // Turing has only fp16, which should do no worse.
  const DType dtype = describe_gpu(0).compute_capability < 80 ? DType::F16 : DType::BF16;
  for (const Conditions& conditions : all_conditions(dtype)) {
    const std::string base = base_of(conditions);
    CaseRun run(case_, conditions);
    Distance gradients;
    for (const NamedTensor& gradient : run.step({case_.batch()}).gradients) {
      gradients.add(gradient.floats(), case_.expected(base, gradient.name));
    }
    Distance losses;
    losses.add(run.result(programs::kEvaluate, case_.batch()), case_.expected(base, "losses"));

    const auto peft = case_.record.get<JsonObject>(base).get<JsonObject>("bf16");
    fmt::print("  {}: losses {:.4f} (PEFT {:.4f}), gradients {:.4f} (PEFT {:.4f})\n",
               describe(conditions), losses.root_mean_square(), peft.get<double>("losses"),
               gradients.relative(), peft.get<double>("gradients"));
    EXPECT_LE(losses.root_mean_square(), 2 * peft.get<double>("losses"));
    EXPECT_LE(gradients.relative(), 2 * peft.get<double>("gradients"));
  }
}

class DecodingParity : public Parity {
 protected:
  std::vector<std::vector<int32_t>> reference_answers() const {
    const auto all = case_.record.get<std::vector<int64_t>>("greedy");
    std::vector<std::vector<int32_t>> answers;
    for (auto at = all.begin(); at != all.end(); at += kNewTokens)
      answers.emplace_back(at, at + kNewTokens);
    return answers;
  }

  GreedyRequest request() const {
    MicroBatch batch = case_.batch();
    GreedyRequest request{.source = batch.source, .features = batch.features};
    for (size_t s = 0; s < case_.rows.size(); ++s) {
      const auto first = batch.tokens.ids.begin() + batch.tokens.offsets[s];
      const auto last = batch.tokens.ids.begin() + batch.tokens.offsets[s + 1];
      request.prompts.push_back(
          {{first, case_.task == "causal_lm" ? last : first + 1}, kNewTokens});
    }
    return request;
  }

  static constexpr int64_t kNewTokens = 8;
  Conditions conditions_{.device = device_,
                         .decoding = DecodeLimits{std::ssize(case_.rows),
                                                  sizes_of(case_.batch()).longest + kNewTokens}};
};

TEST_P(DecodingParity, GreedyAnswersAreThoseOfTransformersWhicheverEndsFirst) {
  CaseRun run(case_, conditions_);
  const auto expected = reference_answers();
  for (const std::vector<int32_t>& end_ids :
       {std::vector<int32_t>{}, {expected[0][2], expected[1][0]}}) {
    GreedyRequest asked = request();
    asked.end_ids = end_ids;
    const std::vector<Answer> answers = decode_greedily(run.engine(), run.world(), asked);
    ASSERT_EQ(answers.size(), expected.size());
    for (size_t s = 0; s < expected.size(); ++s) {
      const auto end = std::ranges::find_first_of(expected[s], end_ids);
      EXPECT_EQ(answers[s].ids, std::vector(expected[s].begin(), end)) << "row " << s;
      EXPECT_EQ(answers[s].ended, end != expected[s].end()) << "row " << s;
    }
  }
}

// A random model soon repeats itself, so its greedy answers alone would hide a stale cache.
TEST_P(DecodingParity, TokenByTokenTheCacheGivesTheLossesOfWholeRows) {
  CaseRun run(case_, conditions_);
  const MicroBatch whole = case_.batch();
  const std::vector<int32_t>& offsets = whole.tokens.offsets;
  const std::vector<float> expected = case_.expected("plain", "losses");
  for (int32_t position = 0; position < std::min<int64_t>(sizes_of(whole).longest, 40);
       ++position) {
    MicroBatch batch;
    batch.source.offsets = whole.source.offsets;
    if (position == 0)
      std::tie(batch.source, batch.features) = std::tie(whole.source, whole.features);
    std::vector<float> losses;
    for (size_t s = 0; s < case_.rows.size(); ++s) {
      const int32_t row = offsets[s] + position;
      const auto label = std::ranges::find(whole.label_rows, row) - whole.label_rows.begin();
      if (row < offsets[s + 1] && label < std::ssize(whole.labels)) {
        batch.label_rows.push_back(batch.tokens.offsets.back());
        batch.labels.push_back(whole.labels[label]);
        losses.push_back(expected[label]);
      }
      if (row < offsets[s + 1]) batch.tokens.ids.push_back(whole.tokens.ids[row]);
      batch.tokens.offsets.push_back(static_cast<int32_t>(batch.tokens.ids.size()));
      batch.tokens.full_lengths.push_back(offsets[s + 1] - offsets[s]);
    }
    batch.tokens.positions.assign(batch.tokens.ids.size(), position);
    ASSERT_THAT(run.result(programs::kDecode, batch), Pointwise(FloatNear(kLabelTolerance), losses))
        << "position " << position;
  }
}

TEST_P(DecodingParity, NoTokenIsTakenFromLogitsThatAreNotNumbers) {
  std::vector<NamedTensor> tensors = case_.adapter.tensors;
  for (NamedTensor& tensor : tensors) std::ranges::fill(tensor.bytes, std::byte{0xff});
  CaseRun run(case_, conditions_);
  run.load(tensors);
  EXPECT_THAT([&] { decode_greedily(run.engine(), run.world(), request()); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("not finite")));
}

std::vector<std::string> generating_cases() {
  std::vector<std::string> names = case_names();
  std::erase_if(names, [](const std::string& name) {
    return !JsonObject::read(model_fixture("cases") / name / "case.json").has("greedy");
  });
  return names;
}

auto on(DeviceKind device, const std::vector<std::string>& names) {
  return ::testing::Combine(::testing::Values(device), ::testing::ValuesIn(names));
}

std::string name_of_case(const ::testing::TestParamInfo<Parity::ParamType>& info) {
  return std::get<1>(info.param);
}

INSTANTIATE_TEST_SUITE_P(Cpu, Parity, on(DeviceKind::Cpu, case_names()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Cpu, DecodingParity, on(DeviceKind::Cpu, generating_cases()),
                         name_of_case);
INSTANTIATE_TEST_SUITE_P(Gpu, Parity, on(DeviceKind::Cuda, case_names()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Gpu, DecodingParity, on(DeviceKind::Cuda, generating_cases()),
                         name_of_case);
INSTANTIATE_TEST_SUITE_P(Gpu, Bf16Parity, on(DeviceKind::Cuda, case_names()), name_of_case);

}  // namespace
}  // namespace shardtune::test
