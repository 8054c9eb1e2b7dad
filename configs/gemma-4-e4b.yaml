# Gemma 4 E4B in NF4. Its text model is trained, and `merge` keeps its other towers.
#   shardtune train configs/gemma-4-e4b.yaml --train_file chats.jsonl
model_name_or_path: google/gemma-4-E4B-it
quantization: nf4
lora_target_modules: all-linear
max_length: 2048
per_device_train_batch_size: 4
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
output_dir: output/gemma-4-e4b
