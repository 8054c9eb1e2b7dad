# Qwen3.5 9B in NF4. Its text model is trained, and `merge` keeps its vision tower.
#   shardtune train configs/qwen3.5-9b.yaml --train_file chats.jsonl
model_name_or_path: Qwen/Qwen3.5-9B
quantization: nf4
lora_target_modules: all-linear
max_length: 2048
per_device_train_batch_size: 4
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
output_dir: output/qwen3.5-9b
