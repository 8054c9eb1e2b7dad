# Qwen3-30B-A3B in NF4 with its experts adapted, on a card of 24 GiB.
#   shardtune train configs/qwen3-30b-a3b.yaml --train_file chats.jsonl
model_name_or_path: Qwen/Qwen3-30B-A3B
quantization: nf4
lora_target_modules: all-linear
optim: adamw_8bit
max_length: 2048
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
output_dir: output/qwen3-30b-a3b
