// What transformers, TRL, PEFT, Axolotl and LLaMA-Factory call the same things.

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
      {"target_parameters", "lora_target_parameters"},
      {"moe_aux_loss_coef", "router_aux_loss_coef"},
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
      // Axolotl
      {"activation_checkpointing", "gradient_checkpointing"},
      {"revision_of_model", "model_revision"},
      {"lora_model_dir", "adapter_name_or_path"},
      {"peft_use_rslora", "use_rslora"},
      {"peft_use_dora", "use_dora"},
      {"tokens", "added_tokens"},
      {"excess_length_strategy", "long_rows"},
      {"eval_batch_size", "per_device_eval_batch_size"},
      {"wandb_name", "run_name"},
      {"mlflow_run_name", "run_name"},
      {"wandb_project", "tracker_project"},
      {"mlflow_experiment_name", "tracker_project"},
      {"rl_beta", "beta"},
      {"dpo_beta", "beta"},
      {"orpo_alpha", "beta"},
      {"dpo_label_smoothing", "label_smoothing"},
      {"dpo_loss_type", "loss_type"},
      {"kto_desirable_weight", "desirable_weight"},
      {"kto_undesirable_weight", "undesirable_weight"},
      // LLaMA-Factory
      {"quantization_type", "bnb_4bit_quant_type"},
      {"double_quantization", "double_quant"},
      {"add_tokens", "added_tokens"},
      {"add_special_tokens", "added_tokens"},
      {"additional_target", "modules_to_save"},
      {"val_size", "validation_split"},
      {"cutoff_len", "max_length"},
      {"export_dir", "to"},
      {"early_stopping_steps", "early_stopping_patience"},
      {"pref_beta", "beta"},
      {"pref_ftx", "sft_weight"},
      {"kto_chosen_weight", "desirable_weight"},
      {"kto_rejected_weight", "undesirable_weight"},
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
      {"optim", "adamw_bnb_8bit adamw_torch_8bit", "adamw_8bit"},
      {"optim", "paged_adamw", "paged_adamw_32bit"},
      {"gradient_checkpointing", "offload unsloth", "auto"},
      {"metric_for_best_model", "rougel eval_rougel rouge-l", "eval_rouge_l"},
      {"metric_for_best_model", "rouge1 eval_rouge1 rouge-1", "eval_rouge_1"},
      {"metric_for_best_model", "rouge2 eval_rouge2 rouge-2", "eval_rouge_2"},
      {"metric_for_best_model", "rougelsum eval_rougelsum rouge-lsum", "eval_rouge_lsum"},
      {"metric_for_best_model", "matthews_correlation eval_matthews_correlation", "eval_mcc"},
      {"metric_for_best_model", "spearmanr eval_spearmanr", "eval_spearman"},
      {"metric_for_best_model", "roc_auc eval_roc_auc", "eval_auc"},
      {"eval_strategy", "false", "no"},
      {"save_strategy", "false", "no"},
      {"resume_from_checkpoint", "true", "auto"},
      {"resume_from_checkpoint", "false", "none"},
  });
  return kSynonyms;
}

std::span<const FixedSetting> fixed_settings() {
  static constexpr auto kSettings = std::to_array<FixedSetting>({
      // The method.
      {"peft_type finetuning_type", "lora", "LoRA is the only method"},
      {"adapter", "lora qlora", "LoRA is the only method; see `quantization`"},
      {"use_peft", "true", "LoRA is the only method"},
      {"bias", "none", "biases are trained only in `modules_to_save`"},
      {"init_lora_weights", "true", "A starts uniform and B zero, as PEFT's do by default"},
      {"pissa_init pissa_convert", "false", "A starts uniform and B zero"},
      {"loraplus_lr_ratio", "1 1.0", "A and B share `learning_rate`"},
      {"unfrozen_parameters", kUnset, "list whole modules in `modules_to_save`"},
      {"quantization_method", "bnb bitsandbytes",
       "a folder that is already quantized needs no key"},
      {"label_smoothing_factor", "0 0.0",
       "tokens are not smoothed; `label_smoothing` smooths a pair's preference"},
      {"neftune_noise_alpha", "0 0.0", "NEFTune is not supported"},
      {"average_tokens_across_devices", "true", "the loss is a mean over the global batch"},
      {"sync_ref_model", "false", "the reference model does not change"},
      {"disable_dropout", "true", "only `lora_dropout` drops anything"},

      // The model.
      {"model_type tokenizer_type fan_in_fan_out lora_fan_in_fan_out gptq is_llama_derived_model "
       "is_mistral_derived_model is_qwen_derived_model use_fast_tokenizer",
       "", "the model decides"},
      {"trust_remote_code", "", "no code from a model's folder is ever run"},
      {"hf_use_auth_token", "", "`HF_TOKEN`, or the saved login, is always used"},
      {"added_tokens_overrides", kUnset, "tokens keep their spelling; see `added_tokens`"},
      {"eot_tokens", "", "a turn ends with the token that its template ends it with"},
      {"resize_vocab", "", "the embedding grows as `added_tokens` needs"},
      {"processor_type image_* video_*", kUnset, "images and videos are not supported"},

      // The data.
      {"dataset_mixer dataset_mixture dataset_splits", kUnset,
       "set `dataset_name`, or list files in `train_file`, with `train_weights`"},
      {"batch_size", kUnset, "set `per_device_train_batch_size` or `global_batch_size`"},
      {"dataset_streaming streaming", "false", "rows are tokenized once, into a cache on disk"},
      {"packing_strategy", "bfd ffd", "packing never splits a row"},
      {"shuffle_dataset", "", "see `shuffle`"},
      {"max_prompt_length", kUnset, "`max_length` bounds a prompt and its answer together"},
      {"truncation_mode", "keep_start", "a long row loses its end; see `long_rows`"},
      {"dataset_exact_deduplication", "false", "remove repeated rows from the file"},
      {"mask_history", "false", "give each earlier answer `\"weight\": 0`"},
      {"dataloader_drop_last", "false", "an epoch's short last batch is trained"},
      {"group_by_length", "false", "batches have no padding, so grouping gains nothing"},
      {"padding_free pad_to_sequence_len pad_to_multiple_of pad_token", "",
       "batches never have padding"},
      {"eval_sample_packing eval_packing", "", "packed rows never see each other"},
      {"remove_unused_columns", "", "a row's shape decides which columns are read"},
      {"dataloader_num_workers dataloader_prefetch_factor dataset_num_proc dataset_processes "
       "preprocessing_num_workers preprocessing_batch_size",
       "", "data is tokenized once, on all cores"},
      {"dataset_prepared_path tokenized_path overwrite_cache", "",
       "tokens are cached by their content, under `SHARDTUNE_CACHE`"},
      {"dataloader_pin_memory", "", "batches always pass through pinned memory"},

      // Speed and memory.
      {"attn_implementation flash_attention flash_attn sdp_attention xformers_attention "
       "flex_attention flash_attn_* flex_attn_compile_kwargs",
       "", "attention is always fused; see `attention`"},
      {"use_liger_kernel enable_liger_kernel liger_* cut_cross_entropy lora_mlp_kernel "
       "lora_qkv_kernel lora_o_kernel use_unsloth torch_compile",
       "", "kernels are always fused"},
      {"tf32 upcast_layernorm", "", "`dtype` sets the precision"},
      {"use_cache", "", "only decoding has a cache"},
      {"bnb_4bit_quant_storage", "", "packed weights shard as plain bytes"},
      {"gradient_checkpointing_kwargs activation_offloading", "",
       "recompute and offloading are planned ahead"},
      {"deepspeed fsdp fsdp_config fsdp_version", "",
       "`sharding` splits the weights over the ranks that mpirun starts"},
      {"low_cpu_mem_usage", "", "weights always stream from their files"},
      {"precompute_ref_log_probs", "", "the reference model shares the base's weights"},
      {"ddp_find_unused_parameters", "", "every trainable tensor gets a gradient"},
      {"device_map ddp", "", "each rank that mpirun starts takes one device"},
      {"ddp_timeout", "", "see `hang_timeout`"},

      // The run and its outputs.
      {"inference_mode do_predict", "false", "the command decides"},
      {"do_train", "true", "the command decides"},
      {"do_eval", "true", "set `eval_strategy: no` to turn evaluation off"},
      {"predict_with_generate", "", "T5 and Whisper are always scored on generated text"},
      {"eval_max_new_tokens eval_table_size", "",
       "evaluation prints no sample answers; `predict` does"},
      {"strict", "", "an unknown key is always an error"},
      {"logging_strategy", "steps", "rows are logged every `logging_steps`"},
      {"log_level disable_tqdm debug", "", "`SHARDTUNE_LOG` sets what is printed"},
      {"logging_dir", "", "a run's logs are in `output_dir`"},
      {"plot_loss", "", "`report.html` always has the curves"},
      {"wandb_* mlflow_*", kUnset,
       "set the tracker's own variable, such as `WANDB_ENTITY` or `MLFLOW_TRACKING_URI`"},
      {"swanlab_* trackio_* comet_* use_swanlab", kUnset,
       "`report_to` offers TensorBoard, MLflow and Weights & Biases"},
      {"loss_watchdog_threshold loss_watchdog_patience", "",
       "a run that diverges ends with an error"},
      {"auto_resume_from_checkpoints", "true", "see `resume_from_checkpoint`"},
      {"save_first_step", "false", "checkpoints are saved every `save_steps`"},
      {"save_safetensors", "true", "adapters are always safetensors"},
      {"save_only_model", "", "a checkpoint always holds the optimizer's state too"},
      {"push_to_hub", "false", "nothing is uploaded; copy `adapter/` yourself"},
      {"hub_model_id hub_strategy hub_private_repo", "", "nothing is uploaded"},
      {"export_size export_device", "", "`merge` streams shards of its own size, on the CPU"},
      {"export_legacy_format", "false", "`merge` writes safetensors"},
  });
  return kSettings;
}

}  // namespace shardtune
