#include "options/table.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "plan/cards.h"

namespace shardtune {
namespace {

constexpr Range kFraction{.low = 0, .high = 1, .excludes_low = true, .excludes_high = true};

// Lets a row of the table name only what it needs.
struct Row : OptionSpec {
  Row(std::string_view key, OptionField (*member)(Options&), std::string_view text)
      : OptionSpec{{.name = key, .meaning = text}, member} {}

  Row& one_of(const std::vector<std::string_view>& words) { return set(choices, words); }
  Row& within(Range bounds) { return set(range, bounds); }
  Row& file() { return set(form, OptionForm::File); }
  Row& files() { return set(form, OptionForm::Files); }
  Row& words() { return set(form, OptionForm::Words); }
  Row& texts() { return set(form, OptionForm::Texts); }
  Row& bytes() { return set(form, OptionForm::Bytes); }
  Row& or_count() { return set(form, OptionForm::ChoiceOrCount); }
  Row& defaults_to(std::string_view text) { return set(by_default, text); }
  Row& shaping() { return set(shapes_result, true); }

  template <typename T>
  Row& set(T& member, T value) {
    member = value;
    return *this;
  }
};

template <typename T>
ChoiceField choice_field(T& field, const Choices<T>& choices) {
  return {[&] { return word_for(choices, field); },
          [&](std::string_view word) { field = value_for(choices, word).value(); }};
}

#define KEY(part, name, meaning) \
  Row(                           \
      #name, [](Options& options) -> OptionField { return &options.part.name; }, meaning)
#define CHOICE(part, name, choices, meaning)                                                    \
  Row(                                                                                          \
      #name,                                                                                    \
      [](Options& options) -> OptionField { return choice_field(options.part.name, choices); }, \
      meaning)                                                                                  \
      .one_of(words_of(choices))

std::vector<OptionSpec> model_keys() {
  return {
      KEY(model, model_name_or_path, "A Hugging Face folder or hub name.").file(),
      KEY(model, model_revision,
          "The hub branch, tag or commit. A run pins the commit at its first start."),
      KEY(model, eos_token,
          "Another of the tokenizer's tokens to end texts with. The adapter then carries its "
          "tokenizer.")
          .defaults_to("the tokenizer's"),
      KEY(model, bos_token, "The same for the start.").defaults_to("the tokenizer's"),
      KEY(model, unk_token, "The same for unknown characters.").defaults_to("the tokenizer's"),
      KEY(model, added_tokens,
          "Tokens whose rows of the embedding and head are trained. Those that the tokenizer lacks "
          "are added to it. `none` leaves a template's markers out too.")
          .defaults_to("the markers that `chat_template` needs")
          .shaping(),
      KEY(goal, task, "What to train.")
          .one_of(task_names())
          .defaults_to("from the model and the labels")
          .shaping(),
      KEY(data, num_labels, "A classifier's number of classes. 1 means regression.")
          .within(kCount)
          .defaults_to("from the data, or 2")
          .shaping(),
      KEY(data, class_names, "The classes' names, in the order of their ids.")
          .defaults_to("from the data")
          .shaping(),
      KEY(data, problem_type, "What a classifier of sequences predicts.")
          .one_of({data::kSingleLabel, data::kMultiLabel, data::kRegression})
          .defaults_to("from the labels")
          .shaping(),
      KEY(data, class_weights, "Each class's weight in the loss, or `balanced`.")
          .defaults_to("none")
          .shaping(),
      KEY(data, mlm_probability, "The share of tokens that `masked_lm` predicts.")
          .within({.low = 0, .high = 1, .excludes_low = true})
          .shaping(),
      KEY(data, language,
          "The spoken language, as a code or name. Multilingual Whisper needs this or a `language` "
          "column.")
          .shaping(),
      CHOICE(data, speech_task, data::kSpeechTasks, "What Whisper does with the speech.").shaping(),
      KEY(data, suppress_tokens,
          "Decode without the tokens that the model lists as `suppress_tokens` and "
          "`begin_suppress_tokens`, as Whisper does."),
      CHOICE(
          model, quantization, kQuantizations,
          "How the frozen linears are packed on load. A folder that is already quantized is used "
          "as it is.")
          .shaping(),
      KEY(model, double_quant, "Quantize the 4-bit scales too.").shaping(),
      CHOICE(compute, device, kDevices, "Where to run. `auto` takes a GPU if there is one."),
      CHOICE(compute, dtype, kDTypes,
             "The type of activations. `auto` is bf16 on a GPU that has it, else fp16, and fp32 on "
             "the CPU.")
          .shaping(),
      KEY(compute, fp8,
          "Train with the frozen products in FP8; evaluation keeps `dtype`. Needs a Hopper GPU.")
          .shaping(),
      CHOICE(compute, attention, kAttentionMethods,
             "The attention kernel on a GPU: cuDNN's, our `own` on tensor cores, or the plain fp32 "
             "`tiled` one. `auto` takes the fastest that can run."),
      KEY(model, random_init, "Draw random base weights from `config.json` alone, for benchmarks.")
          .shaping(),
  };
}

std::vector<OptionSpec> reward_keys() {
  return {
      KEY(goal.rewards, reward_funcs, "The built-in rewards to use.")
          .one_of(rewards::built_in_names())
          .shaping(),
      KEY(goal.rewards, answer_field,
          "The column that `exact_match` and `number_match` compare with.")
          .shaping(),
      KEY(goal.rewards, reward_pattern, "The regular expression that `pattern` looks for.")
          .shaping(),
      KEY(goal.rewards, reward_command,
          "A program that scores completions, and its arguments. It starts once on each rank, "
          "without a shell.")
          .words(),
      KEY(goal.rewards, reward_model, "A classifier with one output, or a `reward` run's adapter.")
          .file()
          .shaping(),
      KEY(goal.rewards, reward_weights,
          "A weight for each of `reward_funcs`, then for each of the command's rewards, then for "
          "the model.")
          .defaults_to("1 each")
          .shaping(),
      KEY(goal.rewards, reward_timeout, "The seconds that the command may take for one answer.")
          .within({.low = 0, .high = 1e6, .excludes_low = true}),
  };
}

// Until the objective is known, a key may have any value that one of them takes.
void also_allow(const Key& key, OptionSpec& spec) {
  spec.range.excludes_low = spec.range.excludes_low && key.range.excludes_low;
  for (const std::string_view choice : key.choices) {
    if (std::ranges::count(spec.choices, choice) == 0) spec.choices.push_back(choice);
  }
}

std::vector<OptionSpec> objective_keys() {
  std::vector<OptionSpec> specs = {
      KEY(goal, objective,
          "What is learned: the answers themselves, which answers are better, or how to earn a "
          "reward.")
          .one_of(objective_names())
          .shaping(),
      KEY(goal, ref_adapter, "The adapter of the reference model, or `none` for the bare base.")
          .file()
          .defaults_to("`adapter_name_or_path` as it was at the start; in `eval`, that of the "
                       "adapter's run"),
  };
  for (const ObjectiveRow& row : objective_rows()) {
    for (const Key& key : row.keys) {
      const auto known = std::ranges::find(specs, key.name, &Key::name);
      if (known == specs.end()) {
        specs.push_back({key, nullptr, OptionForm::Plain, true});
      } else {
        also_allow(key, *known);
      }
    }
  }
  std::ranges::copy(reward_keys(), std::back_inserter(specs));
  return specs;
}

std::vector<OptionSpec> adapter_keys() {
  return {
      KEY(adapter, lora_r, "LoRA's rank.").within({.low = 1, .high = 4096}).shaping(),
      KEY(adapter, lora_alpha, "An adapter's output is scaled by alpha / r.")
          .within(kPositive)
          .shaping(),
      KEY(adapter, lora_dropout, "The share of an adapter's inputs that is dropped in training.")
          .within(kBelowOne)
          .shaping(),
      KEY(adapter, use_rslora, "Scale by alpha / sqrt(r) instead.").shaping(),
      KEY(adapter, use_dora, "DoRA: also train the length of each adapted row. Not on experts.")
          .shaping(),
      KEY(adapter, lora_target_modules,
          "The linears and embeddings that get an adapter: names, `all-linear` (experts too, but "
          "no head or "
          "router) or `peft-default`.")
          .shaping(),
      KEY(adapter, lora_target_parameters,
          "PEFT's `target_parameters`, such as `experts.down_proj`. If given, it alone says which "
          "experts get an adapter.")
          .shaping(),
      KEY(model, router_aux_loss_coef,
          "The weight of the loss that spreads each sequence's tokens evenly over "
          "[experts](models.md#experts).")
          .within(kNotNegative)
          .shaping(),
      KEY(adapter, modules_to_save,
          "Modules that are trained whole, in fp32. A classifier's head always is.")
          .shaping(),
      KEY(adapter, adapter_name_or_path,
          "A PEFT adapter, a run's folder or a checkpoint, to start from, evaluate or merge. Its "
          "rank, alpha and targets apply, and "
          "its `shardtune.json` supplies defaults.")
          .file(),
  };
}

std::vector<OptionSpec> data_keys() {
  return {
      KEY(data, train_file, "The training rows: a file, folder or glob, or a list of them.")
          .files(),
      KEY(data, train_weights,
          "Each source's share of an epoch's examples; `dataset_name` counts as the first.")
          .defaults_to("by size")
          .shaping(),
      KEY(data, dataset_name, "A hub dataset to train on.").file(),
      KEY(data, dataset_config, "Which of its configs.").defaults_to("its default"),
      KEY(data, dataset_train_split,
          "Its split to train on. It may be a slice, such as `train[:10%]`."),
      KEY(data, dataset_test_split, "Its split to evaluate on.")
          .defaults_to("`test` if evaluation is asked for and has no other rows"),
      KEY(data, dataset_revision,
          "Its branch, tag or commit. A run pins the commit at its first start."),
      KEY(data, validation_file, "The validation rows: a file, folder or glob.").file(),
      KEY(data, validation_split,
          "Hold out this fraction of the training rows, at random and stratified by class.")
          .within(kFraction)
          .shaping(),
      KEY(data, data_seed, "The seed of that split.").within(kNotNegative).shaping(),
      KEY(data, encoding, "The encoding of text files, as iconv names it, such as `SHIFT_JIS`.")
          .defaults_to("UTF-8, or what a file shows itself to be"),
      KEY(data, clean_text,
          "Make text that only looks plain, such as no-break spaces and separate accents, plain in "
          "the rows that are read.")
          .shaping(),
      KEY(data, max_samples, "Read only this many rows of each training or validation file.")
          .within(kCount)
          .shaping(),
      KEY(data, dataset_text_field, "The column of the input.")
          .defaults_to("the usual names")
          .shaping(),
      KEY(data, target_field, "The column of the text to produce.")
          .defaults_to("the usual names")
          .shaping(),
      KEY(data, source_prefix,
          "Text to put before each source in `seq2seq`, such as `\"summarize: \"`.")
          .shaping(),
      KEY(data, label_field, "The column of the labels.").defaults_to("the usual names").shaping(),
      KEY(data, label_mask_field,
          "A column of 0 or 1 for each token. 0 leaves the token out of loss and metrics.")
          .shaping(),
      KEY(data, label_pattern, "For FASTA: a regex whose group is the label in a header.")
          .shaping(),
      KEY(data, train_labels_file,
          "For FASTA: a second file with a label for each residue, paired by id.")
          .file(),
      KEY(data, validation_labels_file, "The same for `validation_file`.").file(),
      CHOICE(
          data, prompt_format, data::kPromptFormats,
          "How prompt and answer are joined. `auto` joins them as they are, and gives Alpaca rows "
          "the chat template if there is one.")
          .shaping(),
      KEY(data, chat_template,
          "A Jinja file, a template's text, or the name of a built-in template.")
          .file()
          .defaults_to("the model's"),
      KEY(data, chat_template_kwargs,
          "Further variables for the chat template, as a map or a JSON object. A column of this "
          "name wins."),
      KEY(data, template_date, "The date that a chat template takes for today, as YYYY-MM-DD.")
          .defaults_to("the day of the first start")
          .shaping(),
      CHOICE(data, train_on, data::kTrainOns,
             "Which tokens are trained. `auto` trains on answers where rows have them.")
          .shaping(),
      KEY(data, max_length,
          "The most tokens in an example, or for `grpo` in a prompt, special ones included. The "
          "default shrinks to the "
          "model's limit.")
          .within(kCount)
          .shaping(),
      KEY(data, max_target_length, "The same for an encoder-decoder's output.")
          .within(kCount)
          .shaping(),
      CHOICE(data, long_rows, data::kLongRows,
             "What happens to a longer row. Such rows are always counted.")
          .shaping(),
      KEY(data, skip_bad_rows, "Skip and count broken rows, instead of refusing the file."),
      KEY(data, packing,
          "Fill packs of `max_length` tokens with whole examples. Batch sizes then count packs.")
          .shaping(),
      KEY(data, shuffle, "Take the examples in a new order every epoch.").shaping(),
  };
}

std::vector<OptionSpec> batch_keys() {
  return {
      KEY(batch, per_device_train_batch_size,
          "With accumulation, the examples that each rank takes in a step.")
          .within(kCount),
      KEY(batch, per_device_eval_batch_size,
          "The most examples in a micro-batch of evaluation, and answers that are generated at a "
          "time.")
          .within(kCount)
          .defaults_to("as in training"),
      KEY(batch, gradient_accumulation_steps,
          "Multiplies the batch size. `micro_batch_tokens` decides how a step is really cut.")
          .within(kCount),
      KEY(batch, global_batch_size,
          "The examples in a step, over all ranks. If set, accumulation follows from it. It need "
          "not divide by the number of ranks.")
          .within(kCount)
          .defaults_to(
              "batch size x accumulation x ranks / sequence_split; on resume, the checkpoint's")
          .shaping(),
      KEY(batch, num_train_epochs, "Passes over the training data. It may be fractional.")
          .within({.low = 0, .high = 1e6, .excludes_low = true})
          .shaping(),
      KEY(batch, max_steps,
          "Train for this many steps, whatever `num_train_epochs` says. For `bench`, the steps to "
          "time (8 if unset), or with `decode` the runs (3).")
          .within(kCount)
          .shaping(),
      KEY(batch, seed,
          "The seed of the adapters' first values, the order of examples, dropout and sampling.")
          .within(kNotNegative)
          .shaping(),
  };
}

std::vector<OptionSpec> optimizer_keys() {
  return {
      CHOICE(
          optimizer, optim, kOptims,
          "The optimizer. A paged one keeps its state in host memory when the plan needs the room. "
          "`sgd` has no momentum.")
          .shaping(),
      KEY(optimizer, learning_rate, "The peak learning rate.")
          .within(kNotNegative)
          .defaults_to(
              "`0.0002`; `0.0001` for `reward`, and `1e-5` for the other preference objectives")
          .shaping(),
      KEY(optimizer, weight_decay, "Weight decay, on all but biases and norms.")
          .within(kNotNegative)
          .shaping(),
      KEY(optimizer, max_grad_norm, "Clip the gradient to this norm. 0 turns clipping off.")
          .within(kNotNegative)
          .shaping(),
      KEY(optimizer, adam_beta1, "The decay of Adam's first moment.").within(kBelowOne).shaping(),
      KEY(optimizer, adam_beta2, "The decay of Adam's second moment.").within(kBelowOne).shaping(),
      KEY(optimizer, adam_epsilon, "What Adam adds to its divisor.").within(kPositive).shaping(),
      CHOICE(optimizer, lr_scheduler_type, kSchedules,
             "How the rate moves after the warm-up. `constant` has no warm-up.")
          .shaping(),
      KEY(optimizer, warmup_steps,
          "The steps over which the rate climbs from 0. A value below 1 is read as `warmup_ratio`.")
          .within(kNotNegative)
          .shaping(),
      KEY(optimizer, warmup_ratio, "The warm-up as a fraction of all steps.")
          .within({.low = 0, .high = 1})
          .shaping(),
  };
}

std::vector<OptionSpec> memory_keys() {
  return {
      KEY(memory, micro_batch_tokens,
          "The most tokens in a micro-batch. `auto` takes the fastest cut that fits, and "
          "`as_given` cuts by `per_device_train_batch_size`.")
          .one_of({"auto", "as_given"})
          .or_count(),
      KEY(memory, share_prefixes, "Compute once the tokens with which sequences begin alike."),
      CHOICE(memory, gradient_checkpointing, kRecomputes,
             "Recompute activations in the backward pass. `auto` recomputes the least that fits."),
      CHOICE(
          memory, sharding, kShardings,
          "Split the frozen weights over no ranks, a node's or all. `auto` takes the fastest that "
          "fits."),
      KEY(memory, sequence_split,
          "The ranks that share each sequence of a decoder. In the batch size they count as one.")
          .within({.low = 1, .high = 1024}),
      KEY(memory, memory_limit,
          "The device memory that each rank may use, such as `22GiB`. What a GPU run does not need "
          "of it keeps weights unpacked, for speed.")
          .bytes()
          .defaults_to("the free memory"),
      KEY(memory, cuda_graphs, "Replay steps as CUDA graphs."),
  };
}

std::vector<OptionSpec> run_keys() {
  return {
      KEY(run, output_dir, "The run's folder.").file(),
      KEY(run, overwrite_output_dir,
          "Let `resume_from_checkpoint: none` delete an earlier run's results."),
      KEY(run, logging_steps, "The steps between rows of `metrics.jsonl`.").within(kCount),
      KEY(run, report_to, "The [trackers](training.md#trackers) that get the metrics, as a list.")
          .one_of({"none", "tensorboard", "mlflow", "wandb"}),
      KEY(run, run_name, "The run's name there.").defaults_to("`output_dir`"),
      KEY(run, tracker_project, "Its experiment in MLflow, or its project in Weights & Biases.")
          .defaults_to("`MLFLOW_EXPERIMENT_NAME` or `WANDB_PROJECT`, or else `shardtune`"),
      CHOICE(run, eval_strategy, kStrategies,
             "When to evaluate. The last step is evaluated too, unless this is `no`.")
          .defaults_to("`epoch`; `no` without validation data"),
      KEY(run, eval_steps,
          "The steps between evaluations. Setting it implies `eval_strategy: steps`.")
          .within(kCount)
          .defaults_to("`logging_steps`"),
      KEY(run, evals_per_epoch, "With `eval_strategy: epoch`, the evaluations in each.")
          .within(kCount),
      KEY(run, eval_on_start, "Also evaluate before the first step."),
      CHOICE(run, save_strategy, kStrategies,
             "When to write a checkpoint. The last step is always saved."),
      KEY(run, save_steps, "The steps between checkpoints.").within(kCount),
      KEY(run, saves_per_epoch,
          "The checkpoints in an epoch. Setting it, and not `save_steps`, implies `save_strategy: "
          "epoch`.")
          .within(kCount),
      KEY(run, save_total_limit,
          "Keep this many checkpoints. The newest and the best are never deleted.")
          .within(kCount),
      KEY(run, load_best_model_at_end,
          "Write the adapter of the best evaluation, not of the last step."),
      KEY(run, metric_for_best_model, "The metric that picks it."),
      KEY(run, greater_is_better, "Whether that metric should be high.")
          .defaults_to("from the metric"),
      KEY(run, early_stopping_patience,
          "End the run after this many evaluations in a row that do not better that metric. "
          "Setting it implies `load_best_model_at_end`.")
          .within(kCount),
      KEY(run, resume_from_checkpoint,
          "`auto` continues from the newest good checkpoint, and refuses if an option that affects "
          "the result has changed. A checkpoint's path allows such changes. `none` starts afresh.")
          .file(),
      KEY(run, hang_timeout,
          "The seconds without progress before the job ends and names the rank at fault.")
          .within(kPositive),
  };
}

std::vector<OptionSpec> sampling_keys() {
  constexpr Range kShare{.low = 0, .high = 1};
  return {
      KEY(run, max_new_tokens, "The most tokens in a generated answer.")
          .within(kCount)
          .defaults_to(
              "128, or `max_target_length`; 512 for `grpo`; in `chat`, what the context leaves"),
      KEY(sampling, temperature, "Divides the logits before a draw. 0 takes the likeliest token.")
          .within({.low = 0, .high = 1e6})
          .defaults_to("0; 1 for `grpo`; the model's in `chat`"),
      KEY(sampling, top_k, "Draw from this many of the likeliest tokens. 0 keeps all.")
          .within({.low = 0, .high = kCount.high})
          .defaults_to("off; the model's in `chat`"),
      KEY(sampling, top_p, "Draw from the fewest tokens that have this much probability.")
          .within(kShare)
          .defaults_to("off; the model's in `chat`"),
      KEY(sampling, min_p,
          "Drop the tokens that have less than this share of the likeliest one's probability.")
          .within(kShare)
          .defaults_to("off; the model's in `chat`"),
      KEY(sampling, repetition_penalty,
          "Above 1, it makes the tokens of the prompt and the answer so far less likely.")
          .within({.low = 1e-3, .high = 1e3})
          .defaults_to("off; the model's in `chat`"),
      KEY(sampling, stop,
          "A string that ends an answer, or a list of them. A flag takes the list as JSON.")
          .texts(),
  };
}

std::vector<OptionSpec> command_keys() {
  return {
      KEY(command, json, "Print JSON."),
      KEY(command, gpu, "The card to plan for.").one_of(card_keys()).defaults_to("the one present"),
      KEY(command, world_size, "The number of ranks to plan for, or to simulate.")
          .within({.low = 1, .high = 1e6})
          .defaults_to("1"),
      KEY(command, ranks_per_node, "How many of them share a node.")
          .within(kCount)
          .defaults_to("up to 8"),
      KEY(command, input_file, "The rows to predict, or for speech the clips themselves.").file(),
      KEY(command, predictions_file,
          "Where `eval` writes each prediction beside its reference, as JSON lines.")
          .file(),
      KEY(command, num_return_sequences, "The answers that `predict` draws for each row.")
          .within({.low = 1, .high = 1e6}),
      KEY(command, logprobs,
          "Add each answer's `token_ids`, and their `logprobs` before temperature and filters."),
      KEY(command, system, "The system message of a `chat`.")
          .defaults_to("the template's own, if any"),
      KEY(command, checkpoint,
          "The `.h5` file to export. To `eval`, `predict` and `merge` it is "
          "`adapter_name_or_path`.")
          .file(),
      KEY(command, to, "Where to write the result.").file(),
      CHOICE(command, format, kExportFormats,
             "A Hugging Face folder, or a `.gguf` file for llama.cpp and Ollama."),
      CHOICE(command, gguf_type, kGgufTypes, "How a merged GGUF file holds its matrices."),
      KEY(command, num_examples, "How many examples to show.").within(kCount),
      KEY(command, profile, "Add the seconds that each class of kernel takes."),
      KEY(command, decode, "Time or plan [decoding](generating.md#speed) in place of training."),
      KEY(command, prompt_length,
          "How many of a random example's `max_length` tokens are its prompt. For `grpo`, the "
          "length of a random prompt.")
          .within(kNotNegative),
      KEY(command, simulated_link_gbps,
          "Time one rank of `world_size` as if collectives moved this many gigabytes a second.")
          .within(kPositive),
  };
}

#undef CHOICE
#undef KEY

}  // namespace

std::span<const OptionGroup> option_groups() {
  static const std::array kGroups = {
      OptionGroup{"model", "Model", model_keys()},
      OptionGroup{"objective", "Objective", objective_keys()},
      OptionGroup{"adapter", "Adapter", adapter_keys()},
      OptionGroup{"data", "Data", data_keys()},
      OptionGroup{"batch", "Batches and steps", batch_keys()},
      OptionGroup{"optimizer", "Optimizer", optimizer_keys()},
      OptionGroup{"memory", "Speed and memory", memory_keys()},
      OptionGroup{"run", "Logging, evaluation and saving", run_keys()},
      OptionGroup{kSamplingGroup, "Generating", sampling_keys()},
      OptionGroup{kCommandGroup, "For single commands", command_keys()},
  };
  return kGroups;
}

const OptionSpec* find_option(std::string_view key) {
  for (const OptionGroup& group : option_groups()) {
    const auto found = std::ranges::find(group.specs, key, &Key::name);
    if (found != group.specs.end()) return &*found;
  }
  return nullptr;
}

bool is_in_use(const OptionSpec& spec, const Options& options) {
  const bool belongs_to_objectives =
      spec.field == nullptr || spec.name == "ref_adapter" || has_word(rewards::kKeys, spec.name);
  return !belongs_to_objectives || any_row_of(options.goal.objective).uses(spec.name);
}

OptionSpec as_used(const OptionSpec& spec, const Options& options) {
  const std::vector<Key>& keys = any_row_of(options.goal.objective).keys;
  const auto own = std::ranges::find(keys, spec.name, &Key::name);
  return own == keys.end() ? spec : OptionSpec{*own, nullptr, spec.form, spec.shapes_result};
}

}  // namespace shardtune
