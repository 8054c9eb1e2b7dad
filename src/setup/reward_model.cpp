#include "setup/reward_model.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "io/checkpoint/find_adapter.h"
#include "io/hub/hub.h"
#include "setup/outputs.h"

namespace shardtune {
namespace {

// Its tokenizer and template may need more tokens for a text than the policy's do.
constexpr int64_t kRoomForOtherTokens = 2;
constexpr int64_t kTextsInABatch = 32;

bool names_adapter(const std::string& name) {
  if (std::filesystem::exists(name))
    return !std::filesystem::exists(Path(name) / "config.json") && find_adapter(name);
  try {
    fetch_model(name, "", {.tokenizer = false, .weights = false});
    return false;
  } catch (const InputError&) {
    return true;
  }
}

Options reward_model_options(const Setup& policy) {
  const Options& run = policy.options;
  const std::string& name = run.goal.rewards.reward_model;
  Options options;
  options.goal.objective = "reward";
  options.compute.dtype = run.compute.dtype;
  options.data.template_date = run.data.template_date;
  options.data.chat_template_kwargs = run.data.chat_template_kwargs;
  options.data.max_length =
      kRoomForOtherTokens * (run.data.max_length + policy.objective->max_new_tokens());
  options.memory.sharding =
      run.memory.sharding == Sharding::Auto ? Sharding::None : run.memory.sharding;
  options.given = {"objective", "dtype"};
  if (names_adapter(name)) {
    options.adapter.adapter_name_or_path = name;
  } else {
    options.model.model_name_or_path = name;
    options.model.quantization = run.model.quantization;
    options.model.double_quant = run.model.double_quant;
    options.given.insert("quantization");
  }
  return options;
}

[[noreturn]] void refuse_other_model() {
  refuse("it is not a classifier with one output; train one with objective: reward");
}

Work work_of_reward_model() {
  return {.widen = [](Workload workload, const Setup& setup) {
    const int64_t length = setup.options.data.max_length;
    workload.limits = {
        .tokens = length, .segments = kTextsInABatch, .labels = kTextsInABatch, .longest = length};
    workload.classifying = true;
    return workload;
  }};
}

}  // namespace

std::shared_ptr<const Setup> set_up_reward_model(const Setup& policy, const Needs& needs) {
  const std::string& name = policy.options.goal.rewards.reward_model;
  if (name.empty() || !policy.objective->row().uses("reward_model")) return nullptr;
  try {
    const Options options = reward_model_options(policy);
    const std::string& adapter = options.adapter.adapter_name_or_path;
    if (!adapter.empty() && load_adapter(adapter, nullptr).config.task_type != "SEQ_CLS")
      refuse_other_model();
    Setup setup =
        set_up(options, {.use = Use::Prediction, .tokenizer = true, .weights = needs.weights});
    const ModelFacts& facts = setup.model.facts();
    if (!setup.adapter && facts.class_names.size() != 1) refuse_other_model();
    // An adapter brings the length that it was trained with.
    setup.options.data.max_length = std::min(
        options.data.max_length, facts.max_positions > 0 ? facts.max_positions : INT64_MAX);
    setup.device = policy.device;
    setup.target = policy.target;
    return std::make_shared<const Setup>(setup.with(setup.options));
  } catch (const InputError& error) {
    refuse("reward_model ({}): {}", name, error.what());
  }
}

int64_t bytes_of_reward_model(const Setup& policy, const Machine& machine) {
  if (!policy.reward_model) return 0;
  return plan_model(*policy.reward_model, machine, work_of_reward_model()).plan.memory.total();
}

RewardModel::RewardModel(const Runner& policy)
    : policy_(policy.setup()),
      runner_(policy.job(), *policy_.reward_model, work_of_reward_model()),
      request_{.settings = runner_.setup().options.data,
               .encoder = &runner_.objective(),
               .tokenizer_folder = runner_.setup().tokenizer_folder,
               .vocabulary = runner_.setup().model.facts().vocabulary},
      context_(request_, data::Purpose::Prediction) {}

std::vector<int32_t> RewardModel::tokens_of(const rewards::Completion& completion) const {
  const ModelFacts& model = runner_.setup().model.facts();
  if (std::optional<std::vector<Json>> turns = completion.prompt.as<std::vector<Json>>()) {
    turns->push_back({{"role", "assistant"}, {"content", completion.text}});
    return context_.chat().encode({.messages = Json(*turns).dump()}).ids;
  }
  if (const std::optional<std::string> prompt = completion.prompt.as<std::string>()) {
    // TRL adds no special token, but an encoder's head reads the one that begins its text.
    return context_.tokenizer().encode(
        *prompt + completion.text,
        model.pooling == Pooling::LastToken ? Specials::Without : Specials::With);
  }
  if (model.vocabulary != policy_.model.facts().vocabulary)
    refuse("its vocabulary is not the policy's, so a row needs a `prompt` and not only its ids");
  std::vector<int32_t> ids = completion.prompt_ids;
  ids.insert(ids.end(), completion.ids.begin(), completion.ids.end());
  return ids;
}

data::Example RewardModel::example_of(const rewards::Completion& completion) {
  std::vector<int32_t> ids = tokens_of(completion);
  if (const int64_t limit = request_.settings.max_length; std::ssize(ids) > limit) {
    if (!std::exchange(has_cut_, true))
      log::warn("reward_model reads only the last {} tokens of a text, and one has {}", limit,
                ids.size());
    const bool keeps_first = runner_.setup().model.facts().pooling != Pooling::LastToken;
    ids.erase(ids.begin() + (keeps_first ? 1 : 0), ids.end() - limit + (keeps_first ? 1 : 0));
  }
  const data::Row row{.origin = std::make_shared<data::Origin>(),
                      .cells = {{"input_ids", data::Cell::Kind::List, Json(ids).dump()}}};
  return data::encode_row(context_, row).example;
}

rewards::Reward RewardModel::score(std::span<const rewards::Completion> completions) {
  std::vector<data::Example> texts;
  try {
    for (const rewards::Completion& completion : completions)
      texts.push_back(example_of(completion));
  } catch (const InputError& error) {
    fail("reward_model: {}", error.what());
  }
  rewards::Reward reward{.name = "reward_model"};
  for (const std::vector<float>& outputs :
       classify(runner_, Examples::of(texts, runner_.objective()))) {
    const float score = outputs.at(0);
    if (!std::isfinite(score))
      fail("reward_model: its output is not finite; in fp16, try dtype: bf16 or fp32");
    reward.scores.emplace_back(score);
  }
  return reward;
}

}  // namespace shardtune
