#pragma once
// Every setting of every command. A field has its key's name, and options/table.cpp says what it
// means. An empty string or list is unset. A string that names a choice holds one of the table's.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace shardtune {

struct Options {
  // The model.
  std::string model_name_or_path;
  std::string model_revision = "main";
  std::string task;  // as name_of(Task)
  std::optional<int64_t> num_labels;
  std::vector<std::string> class_names;
  std::string language;
  std::string speech_task = "transcribe";
  std::string quantization = "nf4";
  bool double_quant = true;
  std::string device = "auto";
  std::string dtype = "auto";
  bool fp8 = false;
  bool random_init = false;

  // The adapter.
  int64_t lora_r = 16;
  double lora_alpha = 32;
  double lora_dropout = 0;
  bool use_rslora = false;
  std::vector<std::string> lora_target_modules = {"all-linear"};
  std::vector<std::string> modules_to_save;
  std::string adapter_name_or_path;

  // The data.
  std::string train_file;
  std::string validation_file;
  std::optional<double> validation_split;
  int64_t data_seed = 42;
  std::string dataset_text_field;
  std::string target_field;
  std::string label_field;
  std::string label_mask_field;
  std::string label_pattern;
  std::string train_labels_file;
  std::string validation_labels_file;
  std::string prompt_format = "auto";
  std::string chat_template;
  std::string template_date;  // YYYY-MM-DD; fixed at a run's first start
  std::string train_on = "auto";
  int64_t max_length = 2048;
  int64_t max_target_length = 512;
  std::string long_rows = "truncate";
  bool skip_bad_rows = false;
  bool packing = false;
  bool shuffle = true;

  // Batches and steps.
  int64_t per_device_train_batch_size = 4;
  std::optional<int64_t> per_device_eval_batch_size;
  int64_t gradient_accumulation_steps = 1;
  std::optional<int64_t> global_batch_size;
  double num_train_epochs = 1;
  std::optional<int64_t> max_steps;
  int64_t seed = 42;

  // The optimizer.
  std::string optim = "adamw";
  double learning_rate = 2e-4;
  double weight_decay = 0;
  double max_grad_norm = 1;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  std::string lr_scheduler_type = "linear";
  int64_t warmup_steps = 0;
  double warmup_ratio = 0;

  // Speed and memory.
  std::string gradient_checkpointing = "auto";
  std::string sharding = "auto";
  std::optional<int64_t> memory_limit;  // bytes
  bool cuda_graphs = true;

  // Logging, evaluation and saving.
  std::string output_dir = "output";
  bool overwrite_output_dir = false;
  int64_t logging_steps = 10;
  std::string report_to = "none";
  std::string eval_strategy = "epoch";
  std::optional<int64_t> eval_steps;
  bool eval_on_start = false;
  std::string save_strategy = "steps";
  int64_t save_steps = 500;
  std::optional<int64_t> save_total_limit;
  bool load_best_model_at_end = false;
  std::string metric_for_best_model = "eval_loss";
  std::optional<bool> greater_is_better;
  std::string resume_from_checkpoint = "auto";
  double hang_timeout = 600;
  std::optional<int64_t> max_new_tokens;

  // For single commands. A run's config.yaml leaves them out.
  bool json = false;
  std::optional<int64_t> world_size;
  std::optional<int64_t> ranks_per_node;
  std::string input_file;
  std::string checkpoint;
  std::string to;
  int64_t num_examples = 3;
  bool profile = false;
  std::optional<double> simulated_link_gbps;  // gigabytes a second
  std::vector<std::string> folders;           // the arguments of `status` and `report`

  // The keys that the user set, under the names above.
  std::set<std::string> given;
};

}  // namespace shardtune
