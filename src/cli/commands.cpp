#include "cli/commands.h"

#include <vector>

namespace shardtune::cli {

std::span<const Command> commands() {
  static const std::vector<Command> kCommands = {
      {.usage = kTraining,
       .summary = "Fine-tunes a model. Running it again continues from the newest good checkpoint.",
       .example = "mpirun -np 8 shardtune train configs/mistral-7b.yaml --train_file chats.jsonl",
       .run = run_train,
       .on_stop = OnStop::Save},
      {.usage = {.command = "plan",
                 .keys = "json gpu world_size ranks_per_node model objective adapter data batch "
                         "sampling decode prompt_length optim memory",
                 .needs = "model_name_or_path|adapter_name_or_path",
                 .rehearses = true},
       .summary = "Says whether a run will fit and how long it will take, with no GPU or weights.",
       .example = "shardtune plan configs/llama-70b.yaml --world_size 16 --gpu rtx4090",
       .run = run_plan},
      {.usage = {.command = "prepare",
                 .keys = "model objective adapter_name_or_path data",
                 .except = "quantization double_quant device dtype fp8 attention packing shuffle",
                 .needs = "model_name_or_path|adapter_name_or_path"},
       .summary = "Downloads the model and tokenizes the data, so that a job needs no network.",
       .example = "shardtune prepare configs/llama-70b.yaml --train_file chats.jsonl",
       .run = run_prepare},
      {.usage = {.command = "preview",
                 .keys =
                     "json num_examples model objective adapter_name_or_path data max_new_tokens",
                 .except = "quantization double_quant device dtype fp8 attention packing shuffle "
                           "validation_* dataset_test_split data_seed",
                 .needs = "model_name_or_path|adapter_name_or_path train_file|dataset_name"},
       .summary = "Shows examples as the model will see them, with the trained tokens marked.",
       .example = "shardtune preview configs/mistral-7b.yaml --train_file chats.jsonl",
       .run = run_preview},
      {.usage = {.command = "eval",
                 .keys = "predictions_file checkpoint model objective adapter_name_or_path data "
                         "per_device_eval_batch_size per_device_train_batch_size seed sharding "
                         "sequence_split memory_limit cuda_graphs hang_timeout sampling",
                 .except = "fp8 packing shuffle",
                 .needs = "model_name_or_path|adapter_name_or_path "
                          "validation_file|validation_split|dataset_name"},
       .summary = "Prints the metrics of an adapter, or of the bare base, on validation_file.",
       .example =
           "shardtune eval --adapter_name_or_path output/adapter --validation_file held-out.jsonl",
       .run = run_eval},
      {.usage =
           {.command = "predict",
            .keys =
                "input_file num_return_sequences logprobs checkpoint sampling model objective "
                "adapter_name_or_path data per_device_eval_batch_size sequence_split "
                "per_device_train_batch_size seed sharding memory_limit cuda_graphs hang_timeout",
            .except = "fp8 max_samples ref_adapter train_file train_weights train_labels_file "
                      "validation_* data_seed dataset_name dataset_config dataset_train_split "
                      "dataset_test_split dataset_revision "
                      "packing shuffle",
            .needs = "model_name_or_path|adapter_name_or_path input_file"},
       .summary = "Prints an answer or a class for each row of input_file, as JSON lines.",
       .example = "shardtune predict --adapter_name_or_path output/adapter --input_file rows.jsonl",
       .run = run_predict},
      {.usage =
           {.command = "chat",
            .keys = "system json checkpoint sampling model adapter_name_or_path chat_template "
                    "chat_template_kwargs template_date max_length seed sharding memory_limit "
                    "cuda_graphs hang_timeout",
            .except =
                "fp8 task num_labels class_* problem_type mlm_probability language speech_task",
            .needs = "model_name_or_path|adapter_name_or_path"},
       .summary = "Answers each line that you type or pipe in, and keeps the conversation.",
       .example = "shardtune chat --adapter_name_or_path output/adapter",
       .run = run_chat},
      {.usage = {.command = "export",
                 .keys = "checkpoint to format model_name_or_path",
                 .needs = "checkpoint to"},
       .summary = "Writes the adapter that a checkpoint holds, for PEFT or for llama.cpp.",
       .example = "shardtune export --checkpoint output/checkpoints/step-000500.h5 --to adapter",
       .run = run_export},
      {.usage = {.command = "merge",
                 .keys = "adapter_name_or_path checkpoint to format gguf_type model chat_template "
                         "chat_template_kwargs template_date "
                         "prompt_format max_length max_target_length",
                 .except = "device fp8 attention",
                 .needs = "adapter_name_or_path to"},
       .summary = "Writes a model with an adapter folded in: a 16-bit folder, or a GGUF file.",
       .example = "shardtune merge --adapter_name_or_path output/adapter --to merged",
       .run = run_merge},
      {.usage = {.command = "bench",
                 .keys =
                     "profile decode world_size ranks_per_node prompt_length simulated_link_gbps "
                     "model objective adapter data batch optimizer memory hang_timeout sampling",
                 .except =
                     "validation_file validation_labels_file dataset_test_split num_train_epochs "
                     "lr_scheduler_type warmup_*",
                 .needs = "model_name_or_path|adapter_name_or_path"},
       .summary = "Times training steps, on random tokens unless train_file is set, or decoding.",
       .example = "shardtune bench --model_name_or_path configs/shapes/mistral-7b --random_init",
       .run = run_bench},
      {.usage = {.command = "report", .keys = "to output_dir"},
       .summary = "Writes a run's curves and options as one HTML page. Several runs are overlaid.",
       .example = "shardtune report runs/rank-8 runs/rank-64 --to ranks.html",
       .run = run_report,
       .arguments = Arguments::Folders},
      {.usage = {.command = "status", .keys = "json output_dir"},
       .summary = "Shows how far a run is, and each rank's speed, memory and wait.",
       .example = "shardtune status output",
       .run = run_status,
       .arguments = Arguments::Folders},
      {.usage = {.command = "doctor",
                 .keys = "device dtype attention quantization double_quant "
                         "per_device_train_batch_size gradient_accumulation_steps "
                         "micro_batch_tokens sequence_split max_length hang_timeout output_dir"},
       .summary =
           "Checks a machine or cluster: versions, launch, folders, GPUs, kernels and links.",
       .example = "mpirun -np 16 shardtune doctor configs/llama-70b.yaml",
       .run = run_doctor},
  };
  return kCommands;
}

}  // namespace shardtune::cli
