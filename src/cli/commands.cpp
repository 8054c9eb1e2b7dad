#include "cli/commands.h"

#include <vector>

namespace shardtune::cli {

std::span<const Command> commands() {
  // The groups of keys are: model objective adapter data batch optimizer memory run.
  static const std::vector<Command> kCommands = {
      {.name = "train",
       .summary = "Fine-tunes a model. Running it again continues from the newest good checkpoint.",
       .example = "mpirun -np 8 shardtune train configs/mistral-7b.yaml --train_file chats.jsonl",
       .run = run_train,
       .keys = "model objective adapter data batch optimizer memory run",
       .on_stop = OnStop::Save},
      {.name = "plan",
       .summary = "Prints memory per rank, sharding and recompute, from config.json alone.",
       .example = "shardtune plan configs/llama-70b.yaml --world_size 16 --memory_limit 23GiB",
       .run = run_plan,
       .keys =
           "json world_size ranks_per_node model objective adapter max_length max_target_length "
           "per_device_train_batch_size optim memory"},
      {.name = "prepare",
       .summary = "Downloads the model and tokenizes the data, so that a job needs no network.",
       .example = "shardtune prepare configs/llama-70b.yaml --train_file chats.jsonl",
       .run = run_prepare,
       .keys = "model objective data"},
      {.name = "preview",
       .summary = "Shows examples as the model will see them, with the trained tokens marked.",
       .example = "shardtune preview configs/mistral-7b.yaml --train_file chats.jsonl",
       .run = run_preview,
       .keys = "json num_examples model objective data"},
      {.name = "eval",
       .summary = "Prints the metrics of an adapter, or of the bare base, on validation_file.",
       .example =
           "shardtune eval --adapter_name_or_path output/adapter --validation_file held-out.jsonl",
       .run = run_eval,
       .keys = "model objective adapter_name_or_path data per_device_eval_batch_size sharding "
               "memory_limit "
               "hang_timeout max_new_tokens"},
      {.name = "predict",
       .summary = "Prints an answer or a class for each row of input_file, as JSON lines.",
       .example = "shardtune predict --adapter_name_or_path output/adapter --input_file rows.jsonl",
       .run = run_predict,
       .keys = "input_file max_new_tokens model adapter_name_or_path data "
               "per_device_eval_batch_size sharding memory_limit hang_timeout"},
      {.name = "export",
       .summary = "Writes the adapter that a checkpoint holds, as PEFT loads it.",
       .example = "shardtune export --checkpoint output/checkpoints/step-000500.h5 --to adapter",
       .run = run_export,
       .keys = "checkpoint to"},
      {.name = "merge",
       .summary = "Writes a plain 16-bit model with an adapter folded in, ready to serve.",
       .example = "shardtune merge --adapter_name_or_path output/adapter --to merged",
       .run = run_merge,
       .keys = "adapter_name_or_path to model_name_or_path model_revision quantization "
               "double_quant dtype"},
      {.name = "bench",
       .summary = "Times training steps, on random tokens unless train_file is set.",
       .example = "shardtune bench --model_name_or_path configs/shapes/mistral-7b --random_init",
       .run = run_bench,
       .keys = "profile world_size ranks_per_node prompt_length simulated_link_gbps model "
               "objective adapter train_file "
               "max_length max_target_length packing batch optim memory"},
      {.name = "report",
       .summary = "Writes a run's curves and options as one HTML page. Several runs are overlaid.",
       .example = "shardtune report runs/rank-8 runs/rank-64 --to ranks.html",
       .run = run_report,
       .keys = "to",
       .arguments = Arguments::Folders},
      {.name = "status",
       .summary = "Shows how far a run is, and each rank's speed, memory and wait.",
       .example = "shardtune status output",
       .run = run_status,
       .keys = "json",
       .arguments = Arguments::Folders},
      {.name = "doctor",
       .summary = "Checks a cluster: versions, each rank's device, and the speed of its links.",
       .example = "mpirun -np 16 shardtune doctor configs/llama-70b.yaml",
       .run = run_doctor,
       .keys = "device dtype quantization double_quant per_device_train_batch_size max_length "
               "hang_timeout"},
  };
  return kCommands;
}

}  // namespace shardtune::cli
