// Every family and task against transformers and PEFT, on every back end.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/random.h"
#include "infer/sampler.h"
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

  // The rows' own sources, and their first tokens.
  SampleRequest request() const {
    SampleRequest request;
    for (size_t s = 0; s < case_.rows.size(); ++s) {
      std::vector<int32_t> ids = case_.batch(s, 1).tokens.ids;
      if (case_.task != "causal_lm") ids.resize(1);
      request.prompts.push_back({ids, kNewTokens, {s}});
    }
    if (case_.task == "causal_lm") return request;
    request.source = [this](size_t s) {
      const MicroBatch batch = case_.batch(s, 1);
      return EncoderInput{batch.source.ids, batch.features};
    };
    return request;
  }

  // One row fewer than there are prompts, so that the last waits for a place.
  Conditions conditions(int64_t prompt_length) const {
    return {.device = device_,
            .cuda_graphs = true,
            .decoding = DecodeSpec{.sequences = std::ssize(case_.rows) - 1,
                                   .prompt_length = prompt_length,
                                   .new_tokens = kNewTokens,
                                   .length = prompt_length + kNewTokens,
                                   .source_length = sizes_.longest_source}};
  }

  static constexpr int64_t kNewTokens = 8;
  Bucket sizes_ = sizes_of(case_.batch());
};

TEST_P(DecodingParity, GreedyAnswersAreThoseOfTransformersWhicheverEndsFirst) {
  CaseRun run(case_, conditions(sizes_.longest));
  const auto expected = reference_answers();
  for (const std::vector<int32_t>& end_ids :
       {std::vector<int32_t>{}, {expected[0][2], expected[1][0]}}) {
    run.step({case_.batch()});  // It leaves nothing of the last call in the arena.
    SampleRequest asked = request();
    asked.end_ids = end_ids;
    const Completions answers = sample_completions(run.engine(), run.world(), asked).value();
    ASSERT_EQ(answers.size(), expected.size());
    for (size_t s = 0; s < expected.size(); ++s) {
      const auto end = std::ranges::find_first_of(expected[s], end_ids);
      EXPECT_EQ(answers[s][0].without_end_token(), std::vector(expected[s].begin(), end))
          << "row " << s;
      EXPECT_EQ(answers[s][0].ended(), end != expected[s].end()) << "row " << s;
    }
  }
}

// A random model soon repeats itself, so its greedy answers alone would hide a stale cache. Here
// prompts are read in pieces, their samples share pages, and rows take over each other's places.
TEST_P(DecodingParity, SampledTokensHaveTheLogProbabilitiesOfWholeRows) {
  const int64_t positions = case_.model.facts().max_positions;
  const int64_t longest = positions > 0 ? std::min<int64_t>(positions - kNewTokens, 35) : 35;
  const int64_t length = longest + kNewTokens;
  Conditions crowded = conditions(longest);
  crowded.limits = widest(sizes_, {.tokens = length, .longest = length});
  crowded.decoding->sequences = 3;
  crowded.decoding->samples = 2;
  crowded.decoding->prompt_chunk = 21;
  crowded.decoding->filters.temperature = 2;
  CaseRun run(case_, crowded);

  SampleRequest asked = request();
  const std::array lengths = {longest, int64_t{2}, int64_t{17}};
  for (size_t s = 0; Prompt & prompt : asked.prompts) {
    prompt = {
        std::vector<int32_t>(lengths[s % 3]), kNewTokens - int64_t(s % 3), {2 * s, 2 * s + 1}};
    for (size_t i = 0; i < prompt.ids.size(); ++i) prompt.ids[i] = 4 + random_bits(s, i) % 25;
    ++s;
  }
  const Completions drawn = sample_completions(run.engine(), run.world(), asked).value();

  for (size_t s = 0; s < drawn.size(); ++s) {
    EXPECT_NE(drawn[s][0].ids, drawn[s][1].ids);
    for (const Completion& completion : drawn[s]) {
      ASSERT_EQ(std::ssize(completion.ids), asked.prompts[s].max_new_tokens);
      const MicroBatch row = case_.batch(s, 1);
      MicroBatch whole{
          .tokens = {asked.prompts[s].ids}, .source = row.source, .features = row.features};
      for (const int32_t token : completion.ids) {
        whole.label_rows.push_back(std::ssize(whole.tokens.ids) - 1);
        whole.labels.push_back(token);
        whole.tokens.ids.push_back(token);
      }
      whole.tokens.positions.resize(whole.tokens.ids.size());
      std::iota(whole.tokens.positions.begin(), whole.tokens.positions.end(), 0);
      whole.tokens.offsets.push_back(std::ssize(whole.tokens.ids));
      std::vector<float> expected = run.result(programs::kEvaluate, whole);
      for (float& loss : expected) loss = -loss;
      EXPECT_THAT(completion.log_probs, Pointwise(FloatNear(kLabelTolerance), expected))
          << "row " << s;
    }
  }
}

TEST_P(DecodingParity, NoTokenIsTakenFromLogitsThatAreNotNumbers) {
  std::vector<NamedTensor> tensors = case_.adapter.tensors;
  for (NamedTensor& tensor : tensors) std::ranges::fill(tensor.bytes, std::byte{0xff});
  CaseRun run(case_, conditions(sizes_.longest));
  run.load(tensors);
  EXPECT_THAT([&] { sample_completions(run.engine(), run.world(), request()); },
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
