# OpenLLaMA 3B on a small GPU. With only the name changed, this also trains
# EleutherAI/gpt-neo-1.3B and gpt2-xl.
#   shardtune train configs/open-llama-3b.yaml --train_file train.json --validation_file test.json
model_name_or_path: openlm-research/open_llama_3b_600bt_preview
quantization: nf4
double_quant: true
dtype: fp16
optim: paged_adamw_8bit
lora_r: 16
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: peft-default
learning_rate: 2.0e-5
weight_decay: 0.01
per_device_train_batch_size: 1
num_train_epochs: 2
eval_strategy: epoch
save_strategy: epoch
load_best_model_at_end: true
output_dir: output/open-llama-3b
