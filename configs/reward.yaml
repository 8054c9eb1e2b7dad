# A reward model: one score for a text, from pairs of `chosen` and `rejected`.
#   shardtune train configs/reward.yaml --train_file pairs.jsonl
#   shardtune predict --adapter_name_or_path output/reward/adapter --input_file answers.jsonl
model_name_or_path: mistralai/Mistral-7B-Instruct-v0.3
objective: reward
center_rewards_coefficient: 0.01
max_length: 1024
per_device_train_batch_size: 4
global_batch_size: 16
learning_rate: 1.0e-4
warmup_ratio: 0.1
validation_split: 0.05
output_dir: output/reward
