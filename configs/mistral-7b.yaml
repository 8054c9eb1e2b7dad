# Mistral 7B in NF4, with adapters on every linear layer. Rows may be text, answers or chats.
#   shardtune train configs/mistral-7b.yaml --train_file chats.jsonl
model_name_or_path: mistralai/Mistral-7B-v0.1
quantization: nf4
lora_r: 16
lora_alpha: 32
lora_target_modules: all-linear
chat_template: chatml # for chat rows; this base model has none of its own
max_length: 2048
packing: true
per_device_train_batch_size: 4
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
output_dir: output/mistral-7b
