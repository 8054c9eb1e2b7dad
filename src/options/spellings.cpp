// What transformers, TRL, PEFT and Axolotl call the same things.

#include <array>

#include "options/table.h"

namespace shardtune {

std::span<const Synonym> key_synonyms() {
  static constexpr auto kSynonyms = std::to_array<Synonym>({
      {"base_model", "model_name_or_path"},
      {"base_model_name_or_path", "model_name_or_path"},
      {"revision", "model_revision"},
      {"task_type", "task"},
      {"lora_task_type", "task"},
      {"bnb_4bit_use_double_quant", "double_quant"},
      {"use_bnb_nested_quant", "double_quant"},
      {"r", "lora_r"},
      {"target_modules", "lora_target_modules"},
      {"lora_modules_to_save", "modules_to_save"},
      {"rl", "objective"},
      {"stage", "objective"},
      {"rpo_alpha", "sft_weight"},
      {"val_set_size", "validation_split"},
      {"chat_template_path", "chat_template"},
      {"completion_only_loss", "train_on"},
      {"assistant_only_loss", "train_on"},
      {"max_seq_length", "max_length"},
      {"sequence_len", "max_length"},
      {"sample_packing", "packing"},
      {"micro_batch_size", "per_device_train_batch_size"},
      {"num_epochs", "num_train_epochs"},
      {"optimizer", "optim"},
      {"lr_scheduler", "lr_scheduler_type"},
      {"evaluation_strategy", "eval_strategy"},
  });
  return kSynonyms;
}

std::span<const ChoiceSynonym> choice_synonyms() {
  static constexpr auto kSynonyms = std::to_array<ChoiceSynonym>({
      {"task", "seq_2_seq_lm", "seq2seq"},
      {"task", "seq_cls", "sequence_classification"},
      {"task", "token_cls", "token_classification"},
      {"objective", "rm", "reward"},
      {"dtype", "bfloat16 torch.bfloat16", "bf16"},
      {"dtype", "float16 torch.float16", "fp16"},
      {"dtype", "float32 torch.float32", "fp32"},
      {"quantization", "false", "none"},
      {"train_on", "true", "completion"},
      {"train_on", "false", "all"},
      {"optim", "adamw_torch adamw_torch_fused adamw_hf", "adamw"},
      {"optim", "adamw_bnb_8bit", "adamw_8bit"},
      {"optim", "paged_adamw", "paged_adamw_32bit"},
      {"eval_strategy", "false", "no"},
      {"save_strategy", "false", "no"},
      {"resume_from_checkpoint", "true", "auto"},
      {"resume_from_checkpoint", "false", "none"},
  });
  return kSynonyms;
}

std::span<const FixedSetting> fixed_settings() {
  static constexpr auto kSettings = std::to_array<FixedSetting>({
      {"peft_type", "lora", "LoRA is the only method"},
      {"adapter", "lora qlora", "LoRA is the only method; see `quantization`"},
      {"use_peft", "true", "LoRA is the only method"},
      {"use_dora", "false", "DoRA is not supported"},
      {"bias", "none", "biases are trained only in `modules_to_save`"},
      {"init_lora_weights", "true", "A starts uniform and B zero, as PEFT's do by default"},
      {"inference_mode", "false", "the command decides"},
      {"do_train", "true", "the command decides"},
      {"push_to_hub", "false", "nothing is uploaded; copy `adapter/` yourself"},
      {"save_safetensors", "true", "adapters are always safetensors"},
      {"save_only_model", "false", "a checkpoint always holds the optimizer's state"},
      {"logging_strategy", "steps", "rows are logged every `logging_steps`"},
      {"average_tokens_across_devices", "true", "the loss is a mean over the global batch"},
      {"dataloader_drop_last", "false", "an epoch's short last batch is trained"},
      {"group_by_length", "false", "batches have no padding, so grouping gains nothing"},
      {"label_smoothing_factor", "0 0.0", "label smoothing is not supported"},
      {"neftune_noise_alpha", "0 0.0", "NEFTune is not supported"},
      {"do_eval", "true", "set `eval_strategy: no` to turn evaluation off"},
      {"fan_in_fan_out", "", "the model decides"},
      {"trust_remote_code", "", "no code from a model's folder is ever run"},
      {"attn_implementation", "", "attention is always fused"},
      {"flash_attention", "", "attention is always fused"},
      {"use_liger_kernel", "", "kernels are always fused"},
      {"padding_free", "", "batches never have padding"},
      {"use_cache", "", "only decoding has a cache"},
      {"bnb_4bit_quant_storage", "", "packed weights shard as plain bytes"},
      {"gradient_checkpointing_kwargs", "", "recompute is planned ahead"},
      {"ddp_find_unused_parameters", "", "every trainable tensor gets a gradient"},
      {"remove_unused_columns", "", "unused columns are ignored"},
      {"dataloader_num_workers", "", "data is tokenized once, on all cores"},
      {"dataset_num_proc", "", "data is tokenized once, on all cores"},
      {"dataloader_pin_memory", "", "batches always pass through pinned memory"},
  });
  return kSettings;
}

}  // namespace shardtune
