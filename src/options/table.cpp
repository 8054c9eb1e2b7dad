#include "options/table.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"

namespace shardtune {
namespace {

constexpr OptionRange kCount{.low = 1, .high = std::numeric_limits<int32_t>::max()};
constexpr OptionRange kNotNegative{.low = 0};
constexpr OptionRange kPositive{.low = 0, .excludes_low = true};
constexpr OptionRange kBelowOne{.low = 0, .high = 1, .excludes_high = true};
constexpr OptionRange kFraction{.low = 0, .high = 1, .excludes_low = true, .excludes_high = true};

// Lets a row of the table name only what it needs.
struct Row : OptionSpec {
  Row(std::string_view name, OptionField member, std::string_view text)
      : OptionSpec{.key = name, .field = member, .meaning = text} {}
  Row& one_of(std::string_view words) { return set(choices, words); }
  Row& within(OptionRange bounds) { return set(range, bounds); }
  Row& file() { return set(form, OptionForm::File); }
  Row& bytes() { return set(form, OptionForm::Bytes); }
  Row& by_default(std::string_view text) { return set(shown_default, text); }
  Row& shaping() { return set(shapes_result, true); }

  template <typename T>
  Row& set(T& member, T value) {
    member = value;
    return *this;
  }
};

#define KEY(name, meaning) Row(#name, &Options::name, meaning)

std::vector<OptionSpec> model_keys() {
  return {
      KEY(model_name_or_path, "A Hugging Face folder or hub name.").file(),
      KEY(model_revision,
          "The hub branch, tag or commit. A run pins the commit at its first start."),
      KEY(task, "What to train.")
          .one_of("causal_lm seq2seq speech sequence_classification token_classification")
          .by_default("from the model and the labels")
          .shaping(),
      KEY(num_labels, "A classifier's number of classes. 1 means regression.")
          .within(kCount)
          .by_default("from the data, or 2")
          .shaping(),
      KEY(class_names, "The classes' names, in the order of their ids.")
          .by_default("from the data")
          .shaping(),
      KEY(language,
          "The spoken language, as a code or name. Multilingual Whisper needs this or a `language` "
          "column.")
          .shaping(),
      KEY(speech_task, "What Whisper does with the speech.")
          .one_of("transcribe translate")
          .shaping(),
      KEY(quantization,
          "How the frozen linears are packed on load. A folder that is already quantized is used "
          "as it is.")
          .one_of("none nf4 fp4 int8")
          .shaping(),
      KEY(double_quant, "Quantize the 4-bit scales too.").shaping(),
      KEY(device, "Where to run. `auto` takes a GPU if there is one.").one_of("auto cpu cuda"),
      KEY(dtype,
          "The type of activations. `auto` is bf16 on a GPU that has it, else fp16, and fp32 on "
          "the CPU.")
          .one_of("auto bf16 fp16 fp32")
          .shaping(),
      KEY(fp8,
          "Train with the frozen products in FP8; evaluation keeps `dtype`. Needs a Hopper GPU.")
          .shaping(),
      KEY(random_init, "Draw random base weights from `config.json` alone, for benchmarks.")
          .shaping(),
  };
}

std::vector<OptionSpec> adapter_keys() {
  return {
      KEY(lora_r, "LoRA's rank.").within({.low = 1, .high = 4096}).shaping(),
      KEY(lora_alpha, "An adapter's output is scaled by alpha / r.").within(kPositive).shaping(),
      KEY(lora_dropout, "The share of an adapter's inputs that is dropped in training.")
          .within(kBelowOne)
          .shaping(),
      KEY(use_rslora, "Scale by alpha / sqrt(r) instead.").shaping(),
      KEY(lora_target_modules,
          "The linears that get an adapter: names, `all-linear` (all but heads) or `peft-default`.")
          .shaping(),
      KEY(modules_to_save,
          "Modules that are trained whole, in fp32. A classifier's head always is.")
          .shaping(),
      KEY(adapter_name_or_path,
          "A PEFT adapter to start from, evaluate or merge. Its rank, alpha and targets apply, and "
          "its `shardtune.json` supplies defaults.")
          .file(),
  };
}

std::vector<OptionSpec> data_keys() {
  return {
      KEY(train_file, "The training rows: a file, folder or glob.").file(),
      KEY(validation_file, "The validation rows: a file, folder or glob.").file(),
      KEY(validation_split,
          "Hold out this fraction of the training rows, at random and stratified by class.")
          .within(kFraction)
          .shaping(),
      KEY(data_seed, "The seed of that split.").within(kNotNegative).shaping(),
      KEY(dataset_text_field, "The column of the input.").by_default("the usual names").shaping(),
      KEY(target_field, "The column of the text to produce.")
          .by_default("the usual names")
          .shaping(),
      KEY(label_field, "The column of the labels.").by_default("the usual names").shaping(),
      KEY(label_mask_field,
          "A column of 0 or 1 for each token. 0 leaves the token out of loss and metrics.")
          .shaping(),
      KEY(label_pattern, "For FASTA: a regex whose group is the label in a header.").shaping(),
      KEY(train_labels_file,
          "For FASTA: a second file with a label for each residue, paired by id.")
          .file(),
      KEY(validation_labels_file, "The same for `validation_file`.").file(),
      KEY(prompt_format,
          "How prompt and answer are joined. `auto` joins them as they are, and gives Alpaca rows "
          "the chat template if there is one.")
          .one_of("auto raw alpaca chat")
          .shaping(),
      KEY(chat_template, "A Jinja file, or the name of a built-in template.")
          .file()
          .by_default("the model's"),
      KEY(template_date, "The date that a chat template takes for today, as YYYY-MM-DD.")
          .by_default("the day of the first start")
          .shaping(),
      KEY(train_on, "Which tokens are trained. `auto` trains on answers where rows have them.")
          .one_of("auto all completion")
          .shaping(),
      KEY(max_length,
          "The most tokens in an example, special ones included. The default shrinks to the "
          "model's limit.")
          .within(kCount)
          .shaping(),
      KEY(max_target_length, "The same for an encoder-decoder's output.").within(kCount).shaping(),
      KEY(long_rows, "What happens to a longer row. Such rows are always counted.")
          .one_of("truncate drop error")
          .shaping(),
      KEY(skip_bad_rows, "Skip and count broken rows, instead of refusing the file."),
      KEY(packing,
          "Fill packs of `max_length` tokens with whole examples. Batch sizes then count packs.")
          .shaping(),
      KEY(shuffle, "Take the examples in a new order every epoch.").shaping(),
  };
}

std::vector<OptionSpec> batch_keys() {
  return {
      KEY(per_device_train_batch_size, "The examples in one rank's micro-batch.").within(kCount),
      KEY(per_device_eval_batch_size, "The same in evaluation.")
          .within(kCount)
          .by_default("as in training"),
      KEY(gradient_accumulation_steps, "The micro-batches that each rank runs in a step.")
          .within(kCount),
      KEY(global_batch_size,
          "The examples in a step, over all ranks. If set, accumulation follows from it. It need "
          "not divide by the number of ranks.")
          .within(kCount)
          .by_default("batch size x accumulation x ranks; on resume, the checkpoint's")
          .shaping(),
      KEY(num_train_epochs, "Passes over the training data. It may be fractional.")
          .within({.low = 0, .high = 1e6, .excludes_low = true})
          .shaping(),
      KEY(max_steps,
          "Train for this many steps, whatever `num_train_epochs` says. For `bench`, the steps to "
          "time (8 if unset).")
          .within(kCount)
          .shaping(),
      KEY(seed, "The seed of the adapters' first values, the order of examples and dropout.")
          .within(kNotNegative)
          .shaping(),
  };
}

std::vector<OptionSpec> optimizer_keys() {
  return {
      KEY(optim,
          "The optimizer. A paged one keeps its state in host memory when the plan needs the room. "
          "`sgd` has no momentum.")
          .one_of("adamw adamw_8bit paged_adamw_8bit paged_adamw_32bit sgd")
          .shaping(),
      KEY(learning_rate, "The peak learning rate.").within(kNotNegative).shaping(),
      KEY(weight_decay, "Weight decay, on all but biases and norms.")
          .within(kNotNegative)
          .shaping(),
      KEY(max_grad_norm, "Clip the gradient to this norm. 0 turns clipping off.")
          .within(kNotNegative)
          .shaping(),
      KEY(adam_beta1, "The decay of Adam's first moment.").within(kBelowOne).shaping(),
      KEY(adam_beta2, "The decay of Adam's second moment.").within(kBelowOne).shaping(),
      KEY(adam_epsilon, "What Adam adds to its divisor.").within(kPositive).shaping(),
      KEY(lr_scheduler_type, "How the rate moves after the warm-up. `constant` has no warm-up.")
          .one_of("linear cosine constant constant_with_warmup")
          .shaping(),
      KEY(warmup_steps,
          "The steps over which the rate climbs from 0. A value below 1 is read as `warmup_ratio`.")
          .within(kNotNegative)
          .shaping(),
      KEY(warmup_ratio, "The warm-up as a fraction of all steps.")
          .within({.low = 0, .high = 1})
          .shaping(),
  };
}

std::vector<OptionSpec> memory_keys() {
  return {
      KEY(gradient_checkpointing,
          "Recompute activations in the backward pass. `auto` recomputes the least that fits.")
          .one_of("auto false true"),
      KEY(sharding,
          "Split the frozen weights over no ranks, a node's or all. `auto` takes the fastest that "
          "fits.")
          .one_of("auto none node full"),
      KEY(memory_limit, "The device memory that each rank may use, such as `22GiB`.")
          .bytes()
          .by_default("the free memory"),
      KEY(cuda_graphs, "Replay steps as CUDA graphs."),
  };
}

std::vector<OptionSpec> run_keys() {
  return {
      KEY(output_dir, "The run's folder.").file(),
      KEY(overwrite_output_dir,
          "Let `resume_from_checkpoint: none` delete an earlier run's results."),
      KEY(logging_steps, "The steps between rows of `metrics.jsonl`.").within(kCount),
      KEY(report_to, "Where else metrics go.").one_of("none tensorboard"),
      KEY(eval_strategy, "When to evaluate. The last step is evaluated too, unless this is `no`.")
          .one_of("no steps epoch")
          .by_default("`epoch`; `no` without validation data"),
      KEY(eval_steps, "The steps between evaluations. Setting it implies `eval_strategy: steps`.")
          .within(kCount)
          .by_default("`logging_steps`"),
      KEY(eval_on_start, "Also evaluate before the first step."),
      KEY(save_strategy, "When to write a checkpoint. The last step is always saved.")
          .one_of("no steps epoch"),
      KEY(save_steps, "The steps between checkpoints.").within(kCount),
      KEY(save_total_limit,
          "Keep this many checkpoints. The newest and the best are never deleted.")
          .within(kCount),
      KEY(load_best_model_at_end,
          "Write the adapter of the best evaluation, not of the last step."),
      KEY(metric_for_best_model, "The metric that picks it."),
      KEY(greater_is_better, "Whether that metric should be high.").by_default("from the metric"),
      KEY(resume_from_checkpoint,
          "`auto` continues from the newest good checkpoint, and refuses if an option that affects "
          "the result has changed. A checkpoint's path allows such changes. `none` starts afresh.")
          .file(),
      KEY(hang_timeout,
          "The seconds without progress before the job ends and names the rank at fault.")
          .within(kPositive),
      KEY(max_new_tokens, "The longest answer in `predict` and in generated metrics.")
          .within(kCount)
          .by_default("128, or `max_target_length`"),
  };
}

std::vector<OptionSpec> command_keys() {
  return {
      KEY(json, "Print JSON."),
      KEY(world_size, "The number of ranks to plan for, or to simulate.")
          .within({.low = 1, .high = 1e6})
          .by_default("1"),
      KEY(ranks_per_node, "How many of them share a node.").within(kCount).by_default("up to 8"),
      KEY(input_file, "The rows to predict.").file(),
      KEY(checkpoint, "The `.h5` file to export.").file(),
      KEY(to, "Where to write the result.").file(),
      KEY(num_examples, "How many examples to show.").within(kCount),
      KEY(profile, "Add the seconds that each class of kernel takes."),
      KEY(simulated_link_gbps,
          "Time one rank of `world_size` as if collectives moved this many gigabytes a second.")
          .within(kPositive),
  };
}

#undef KEY

}  // namespace

std::span<const OptionGroup> option_groups() {
  static const std::array kGroups = {
      OptionGroup{"model", "Model", model_keys()},
      OptionGroup{"adapter", "Adapter", adapter_keys()},
      OptionGroup{"data", "Data", data_keys()},
      OptionGroup{"batch", "Batches and steps", batch_keys()},
      OptionGroup{"optimizer", "Optimizer", optimizer_keys()},
      OptionGroup{"memory", "Speed and memory", memory_keys()},
      OptionGroup{"run", "Logging, evaluation and saving", run_keys()},
      OptionGroup{kCommandGroup, "For single commands", command_keys()},
  };
  return kGroups;
}

const OptionSpec* find_option(std::string_view key) {
  for (const OptionGroup& group : option_groups()) {
    const auto found = std::ranges::find(group.specs, key, &OptionSpec::key);
    if (found != group.specs.end()) return &*found;
  }
  return nullptr;
}

int index_of_choice(std::string_view key, const std::string& choice) {
  const std::vector<std::string> choices = split_words(find_option(key)->choices);
  const auto found = std::ranges::find(choices, choice);
  ST_ASSERT(found != choices.end());
  return static_cast<int>(found - choices.begin());
}

}  // namespace shardtune
