// What a run computes, and that the way it is split up never changes that.

#include <algorithm>
#include <cmath>
#include <set>

#include "cli/program.h"
#include "io/checkpoint/checkpoint.h"
#include "io/weights/weight_store.h"

namespace shardtune::test {
namespace {

using Training = Program;

bool is_zero(const NamedTensor& tensor) {
  return std::ranges::all_of(tensor.floats(), [](float value) { return value == 0; });
}

TEST_F(Training, TenAdamWStepsFollowPeft) {
  succeed(
      "train models/adamw/options.yaml --model_name_or_path models/llama --output_dir ours "
      "--train_file models/adamw/train.jsonl --adapter_name_or_path models/adamw/start");
  EXPECT_LT(distance(logged("ours", "loss"), logged("models/adamw", "loss")), 1e-5);
  EXPECT_LT(distance(logged("ours", "grad_norm"), logged("models/adamw", "grad_norm")), 1e-4);
  EXPECT_LT(distance(logged("ours", "learning_rate"), logged("models/adamw", "learning_rate")),
            1e-12);
  EXPECT_LT(distance(adapter("ours"), read_adapter(path("models/adamw/end"))), 1e-4);
}

// Eleven rows in batches of five leave one for an epoch's last step, which is fewer than the ranks.
TEST_F(Training, RanksShardingAccumulationAndRecomputeLeaveTheAdapterUnchanged) {
  const std::string common =
      "--global_batch_size 5 --num_train_epochs 2 --lora_dropout 0.1 --micro_batch_tokens "
      "as_given ";
  train("plain", common + "--per_device_train_batch_size 5 --gradient_checkpointing false");
  for (const NamedTensor& tensor : adapter("plain").tensors)
    EXPECT_FALSE(is_zero(tensor)) << tensor.name;

  const std::vector<std::pair<int, std::string>> ways = {
      {1, "--per_device_train_batch_size 1 --gradient_checkpointing false --cuda_graphs false"},
      {1, "--per_device_train_batch_size 2 --gradient_checkpointing true"},
      {2, "--per_device_train_batch_size 3 --gradient_checkpointing true --sharding none"},
      {2, "--per_device_train_batch_size 1 --gradient_checkpointing false --sharding full"},
      {3, "--per_device_train_batch_size 1 --gradient_checkpointing false --sharding none"},
      {3, "--per_device_train_batch_size 2 --gradient_checkpointing true --sharding full"},
      {3, "--per_device_train_batch_size 1 --sharding node"}};
  for (const auto& [ranks, flags] : ways) {
    SCOPED_TRACE(fmt::format("{} rank(s), {}", ranks, flags));
    std::filesystem::remove_all(path("split"));
    train("split", common + flags, ranks);
    EXPECT_LT(distance(adapter("split"), adapter("plain")), kReordered);
    EXPECT_LT(distance(logged("split", "loss"), logged("plain", "loss")), 1e-5);
  }
}

TEST_F(Training, TheLossIsAMeanOverAllLabelsOfTheStep) {
  const std::string short_row = token_rows({3});
  const std::string long_row = token_rows({51}, 1);
  write("short.jsonl", short_row);
  write("long.jsonl", long_row);
  write("train.jsonl", short_row + long_row);
  const std::string common =
      "--optim sgd --max_grad_norm 0 --learning_rate 0.1 --micro_batch_tokens as_given ";
  train("batch", common + "--per_device_train_batch_size 2");
  train("accumulated", common + "--per_device_train_batch_size 1 --gradient_accumulation_steps 2");
  train("ranks", common + "--per_device_train_batch_size 1", 2);
  EXPECT_LT(distance(adapter("accumulated"), adapter("batch")), 1e-5);
  EXPECT_LT(distance(adapter("ranks"), adapter("batch")), 1e-5);

  const auto loss_of = [&](const std::string& file) {
    return succeed("eval run.yaml --validation_file " + file).figure("eval_loss");
  };
  const double expected = (2 * loss_of("short.jsonl") + 50 * loss_of("long.jsonl")) / 52;
  EXPECT_LT(distance(logged("accumulated", "loss"), {expected}), 1e-5);

  // B starts at zero, so one plain step moves it by the rate times the whole gradient.
  double squares = 0;
  for (const NamedTensor& tensor : adapter("batch").tensors) {
    for (const float value : tensor.floats())
      squares += tensor.name.ends_with("lora_B.weight") ? value * value : 0;
  }
  EXPECT_LT(distance(logged("batch", "grad_norm"), {std::sqrt(squares) / 0.1}), 1e-5);
}

TEST_F(Training, LoggedFiguresDoNotScaleWithAccumulationOrDipOnAShortStep) {
  const std::string row = token_rows({12});
  write("train.jsonl", row + row + row + row + row);
  const std::string common =
      "--per_device_train_batch_size 1 --learning_rate 0 --micro_batch_tokens as_given ";
  train("one", common);
  train("two", common + "--gradient_accumulation_steps 2");
  for (const char* key : {"loss", "grad_norm"}) {
    EXPECT_LT(distance(logged("two", key), Figures(3, logged("one", key).at(0))), 1e-5) << key;
  }
}

TEST_F(Training, RecomputeSeesTheSameDropoutMaskAndEachStepAnother) {
  write("train.jsonl", token_rows({30}));
  const std::string common =
      "--adapter_name_or_path models/adamw/start --lora_dropout 0.5 --learning_rate 0 --max_steps "
      "2 ";
  train("kept", common + "--gradient_checkpointing false");
  train("recomputed", common + "--gradient_checkpointing true");
  train("reseeded", common + "--seed 1");
  const Figures norms = logged("kept", "grad_norm");
  EXPECT_LT(distance(logged("recomputed", "grad_norm"), norms), 1e-5);
  EXPECT_GT(distance({norms.at(0)}, {norms.at(1)}), 1e-3);
  EXPECT_GT(distance(logged("reseeded", "grad_norm"), norms), 1e-3);
}

// With one label, only the first token has a gradient, so A keeps the columns that were dropped.
TEST_F(Training, EachAdapterHasADropoutMaskOfItsOwn) {
  write("train.jsonl", token_rows({2}));
  train("out",
        "--adapter_name_or_path models/adamw/start --lora_dropout 0.5 --optim sgd "
        "--learning_rate 1");
  const PeftAdapter start = read_adapter(path("models/adamw/start"));
  std::set<std::vector<bool>> masks;
  for (const NamedTensor& tensor : adapter("out").tensors) {
    if (!tensor.name.ends_with("v_proj.lora_A.weight")) continue;
    const std::vector<float> before = find_tensor(start.tensors, tensor.name)->floats();
    const std::vector<float> after = tensor.floats();
    std::vector<bool> dropped(tensor.shape[1]);
    for (size_t i = 0; i < dropped.size(); ++i) dropped[i] = after[i] == before[i];
    EXPECT_NEAR(std::count(dropped.begin(), dropped.end(), true), 32, 14) << tensor.name;
    masks.insert(dropped);
  }
  EXPECT_EQ(masks.size(), 2U);
}

TEST_F(Training, AnEmbeddingKeepsTheModelsSizeAndOneWithAddedTokensIsRefused) {
  std::filesystem::copy(path("models/llama"), path("padded"));
  write_shape("padded", 1, 16, 400);  // its tokenizer has fewer tokens
  write("train.jsonl", R"({"text": "one two"})");
  train("out", "--model_name_or_path padded --random_init --modules_to_save embed_tokens");
  PeftAdapter grown = adapter("out");
  const auto table =
      std::ranges::find(grown.tensors, "model.embed_tokens.weight", &NamedTensor::name);
  ASSERT_NE(table, grown.tensors.end());
  EXPECT_THAT(table->shape, ElementsAre(400, 16));

  *table = NamedTensor::of_floats(table->name, {404, 16}, std::vector(size_t{404} * 16, 1.0F));
  write_adapter(path("grown"), grown);
  for (const std::string use :
       {"train --train_file", "eval --validation_file", "predict --input_file"}) {
    EXPECT_THAT(refusal(use + " train.jsonl --adapter_name_or_path grown"),
                AllOf(HasSubstr("[404, 16]"), HasSubstr("[400, 16]")));
  }
}

TEST_F(Training, RanksWithNothingToDoKeepStepWithTheRest) {
  write("train.jsonl", token_rows({9, 3, 20, 12, 5}));
  write("validation.jsonl", token_rows({7}, 1));
  for (const std::string packing : {"false", "true"}) {
    const std::string common =
        "--validation_file validation.jsonl --global_batch_size 4 --num_train_epochs 2 "
        "--max_length 24 "
        "--per_device_train_batch_size 1 --packing " +
        packing;
    train("one" + packing, common);
    train("four" + packing, common + " --sharding full", 4);
    EXPECT_LT(distance(adapter("four" + packing), adapter("one" + packing)), kReordered);
    EXPECT_LT(distance(logged("four" + packing, "eval_loss"), logged("one" + packing, "eval_loss")),
              1e-5);
  }
}

TEST_F(Training, PackedExamplesTrainAsIfApart) {
  write("train.jsonl", token_rows({3, 5}));
  train("apart", "--max_steps 3 --lora_dropout 0.2 --per_device_train_batch_size 2");
  train("packed", "--max_steps 3 --lora_dropout 0.2 --per_device_train_batch_size 1 --packing");
  EXPECT_LT(distance(adapter("packed"), adapter("apart")), kReordered);
}

TEST_F(Training, ModulesTrainedWholeOnShardedRanksAreSavedWhole) {
  const std::string flags = "--modules_to_save embed_tokens,lm_head --global_batch_size 4 ";
  train("one", flags);
  train("two", flags + "--sharding full", 2);
  const PeftAdapter trained = adapter("two");
  EXPECT_LT(distance(trained, adapter("one")), kReordered);
  EXPECT_THAT(trained.config.modules_to_save, ElementsAre("embed_tokens", "lm_head"));
  const WeightStore base(path("models/llama"));
  for (const char* name : {"model.embed_tokens.weight", "lm_head.weight"}) {
    const NamedTensor* tensor = find_tensor(trained.tensors, name);
    ASSERT_NE(tensor, nullptr) << name;
    EXPECT_EQ(tensor->shape, base.find(name)->shape);
    EXPECT_FALSE(tensor->floats() == base.read_floats(*base.find(name)));
  }
}

TEST_F(Training, ATransposedModuleIsSavedAsItsModelStoresIt) {
  train("out", "--model_name_or_path models/gpt2 --modules_to_save c_fc --learning_rate 0");
  const WeightStore base(path("models/gpt2"));
  const char* name = "transformer.h.0.mlp.c_fc.weight";
  const PeftAdapter saved = adapter("out");
  ASSERT_NE(find_tensor(saved.tensors, name), nullptr);
  EXPECT_TRUE(find_tensor(saved.tensors, name)->floats() == base.read_floats(*base.find(name)));
}

TEST_F(Training, EvaluationIsTheSameAtAnyBatchSizeAndOnAnyRanks) {
  const std::string eval =
      "eval run.yaml --validation_file validation.jsonl --adapter_name_or_path models/adamw/start "
      "--per_device_eval_batch_size ";
  const Result alone = succeed(eval + "1");
  EXPECT_NEAR(alone.figure("eval_perplexity"), std::exp(alone.figure("eval_loss")), 1e-6);
  for (const auto& [ranks, size] :
       {std::pair{1, "3"}, {1, "8"}, {2, "1"}, {2, "3 --sharding full"}, {2, "8"}}) {
    const Result split = succeed(eval + size, ranks);
    EXPECT_LT(distance({split.figure("eval_loss")}, {alone.figure("eval_loss")}), 1e-5) << size;
    EXPECT_EQ(split.figure("eval_token_accuracy"), alone.figure("eval_token_accuracy"));
  }
}

TEST_F(Training, AnAdapterAloneReproducesItsRunsLastEvaluation) {
  const std::string split = " --validation_split 0.3 --data_seed 7";
  train("out",
        "--quantization fp4 --double_quant false --use_rslora --lora_alpha 6 --eval_on_start" +
            split);
  const Figures losses = logged("out", "eval_loss");
  const auto loss_of = [&](const std::string& line) {
    return succeed("eval " + line).figure("eval_loss");
  };
  EXPECT_LT(
      distance({loss_of("--adapter_name_or_path out/adapter --train_file train.jsonl" + split)},
               {losses.back()}),
      1e-6);
  EXPECT_LT(distance({loss_of("out/config.yaml")}, {losses.front()}), 1e-6);
  for (const char* change : {"--data_seed 8", "--double_quant", "--quantization nf4",
                             "--quantization int8", "--quantization none"}) {
    EXPECT_GT(distance({loss_of(std::string("out/config.yaml ") + change)}, {losses.front()}), 1e-6)
        << change;
  }
}

TEST_F(Training, EachOptionOfTheOptimizerAndTheOrderChangesTheResult) {
  const std::string common = "--lora_r 64 --lora_target_modules peft-default ";
  train("usual", common);
  EXPECT_EQ(adapter("usual").tensors.size(), 8U);
  for (const char* change :
       {"--adam_beta1 0.5", "--adam_beta2 0.5", "--adam_epsilon 0.01", "--weight_decay 1",
        "--max_grad_norm 0.01", "--warmup_ratio 0.5", "--lr_scheduler_type constant",
        "--shuffle false", "--seed 1", "--optim adamw_8bit", "--lora_alpha 8", "--use_rslora"}) {
    std::filesystem::remove_all(path("changed"));
    train("changed", common + change);
    EXPECT_GT(distance(adapter("changed"), adapter("usual")), 1e-3) << change;
  }
}

TEST_F(Training, AStepThatIsNotFiniteNeverReachesTheWeights) {
  // The squared error of one row overflows.
  write("train.jsonl", R"({"input_ids": [5, 6, 7], "label": 0.5}
{"input_ids": [8, 9], "label": 1e30}
{"input_ids": [9, 4, 4], "label": 0.25})");
  const std::string flags =
      "--task sequence_classification --per_device_train_batch_size 1 --shuffle false --save_steps "
      "1";
  EXPECT_THAT(train("out", flags).errors, HasSubstr("step 2 was skipped"));
  const auto saved = [&](int step) {
    return read_checkpoint(checkpoint_path(path("out/checkpoints"), step));
  };
  EXPECT_TRUE(saved(2).adapter == saved(1).adapter);
  EXPECT_TRUE(saved(2).optimizer == saved(1).optimizer);
  EXPECT_GT(distance(saved(3).adapter, saved(1).adapter), 0);
  EXPECT_TRUE(std::isnan(logged("out", "loss").at(1)));

  write("train.jsonl", R"({"input_ids": [8, 9], "label": 1e30})");
  for (const auto& [steps, message] :
       {std::pair{"2", "nothing was trained"}, {"50", "10 steps in a row"}}) {
    const Result result =
        run("train run.yaml --task sequence_classification --num_labels 1 --max_steps " +
            std::string(steps));
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.errors, HasSubstr(message));
    EXPECT_FALSE(std::filesystem::exists(path("output/adapter")));
  }
}

TEST_F(Training, HalfPrecisionFindsItsLossScaleAndKeepsItAcrossAResume) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  // An error of 100 gives a gradient of 200, which overflows at the first several scales.
  write("train.jsonl", R"({"input_ids": [5, 6, 7], "label": 100})");
  const std::string flags =
      "--dtype fp16 --task sequence_classification --num_labels 1 --learning_rate 1e-5 --max_steps "
      "24 --save_steps 18";
  EXPECT_THAT(train("whole", flags).errors, HasSubstr("step 1 overflowed"));
  interrupt("whole", 18, "resumed");
  train("resumed", flags);
  EXPECT_EQ(logged("whole", "loss_scale").at(0), 32768);
  EXPECT_EQ(logged("resumed", "loss_scale"), logged("whole", "loss_scale"));
  for (const NamedTensor& tensor : adapter("whole").tensors)
    EXPECT_FALSE(is_zero(tensor)) << tensor.name;
}

TEST_F(Training, ShardedGpusFollowOneGpusLossCurveIn16BitsWithGraphs) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  const std::string flags =
      "--dtype auto --cuda_graphs --global_batch_size 8 --per_device_train_batch_size 2 "
      "--max_steps 20 --lora_dropout 0.1 --micro_batch_tokens as_given ";
  train("one", flags);
  const Figures curve = logged("one", "loss");
  EXPECT_LT(curve.at(18), 0.9 * curve.at(0));
  for (const int ranks : {2, 4}) {
    train(std::to_string(ranks), flags + "--sharding full", ranks);
    // Two roundings of bf16, and a tenth of what the curve falls by.
    EXPECT_LT(distance(logged(std::to_string(ranks), "loss"), curve), 0x1p-7) << ranks;
  }
}

}  // namespace
}  // namespace shardtune::test
