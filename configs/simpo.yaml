# SimPO: preferences with no reference model, and rewards that do not grow with length.
#   shardtune train configs/simpo.yaml --train_file pairs.jsonl
model_name_or_path: mistralai/Mistral-7B-Instruct-v0.3
objective: simpo
beta: 2.5 # far above DPO's, since it scales a mean over tokens and not a sum
simpo_gamma: 1.0
max_length: 1024
per_device_train_batch_size: 4
global_batch_size: 16
learning_rate: 1.0e-5
warmup_ratio: 0.1
validation_split: 0.05
output_dir: output/simpo
