# Phi-4 in NF4, with adapters on every linear layer.
#   shardtune train configs/phi-4.yaml --train_file chats.jsonl
model_name_or_path: microsoft/phi-4
quantization: nf4
lora_target_modules: all-linear
max_length: 2048
per_device_train_batch_size: 2
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
output_dir: output/phi-4
