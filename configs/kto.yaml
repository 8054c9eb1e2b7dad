# KTO learns from thumbs up and down. Rows have a prompt, a `completion`, and `label`: true or false.
#   shardtune train configs/kto.yaml --train_file verdicts.jsonl
model_name_or_path: mistralai/Mistral-7B-Instruct-v0.3
objective: kto
beta: 0.1
desirable_weight: 1.0 # raise the rarer kind's weight, until both kinds weigh about the same in all
undesirable_weight: 1.0
max_length: 1024
per_device_train_batch_size: 8
global_batch_size: 32
learning_rate: 1.0e-5
warmup_ratio: 0.1
validation_split: 0.05
output_dir: output/kto
