# ORPO: instruction tuning and preferences in one run, so it can start from a base model.
#   shardtune train configs/orpo.yaml --train_file pairs.jsonl
model_name_or_path: mistralai/Mistral-7B-v0.1
objective: orpo
beta: 0.1 # the weight of the odds ratio, beside the chosen side's own loss
chat_template: chatml # for chat rows; this base model has none of its own
max_length: 1024
per_device_train_batch_size: 4
global_batch_size: 16
learning_rate: 2.0e-5
warmup_ratio: 0.1
validation_split: 0.05
output_dir: output/orpo
