# Direct preference optimization of a chat model. Rows have a prompt, `chosen` and `rejected`.
#   shardtune train configs/dpo.yaml --train_file pairs.jsonl
# With adapter_name_or_path, training goes on from that adapter, which is also the reference.
model_name_or_path: mistralai/Mistral-7B-Instruct-v0.3
objective: dpo
beta: 0.1
max_length: 1024
per_device_train_batch_size: 4
global_batch_size: 16
learning_rate: 1.0e-5
warmup_ratio: 0.1
validation_split: 0.05
output_dir: output/dpo
