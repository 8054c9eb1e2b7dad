# gpt-oss-120b with its MXFP4 experts as they are published and its attention adapted, on 4 GPUs of
# 24 GB, 2 of 48 GB or one of 80 GB.
#   shardtune prepare configs/gpt-oss-120b.yaml --train_file chats.jsonl
#   sbatch launch/slurm/single-node.sbatch configs/gpt-oss-120b.yaml --train_file chats.jsonl
# With `--lora_target_modules all-linear` its experts are adapted too, on 4 GPUs of 48 GB.
model_name_or_path: openai/gpt-oss-120b
lora_r: 16
lora_alpha: 32
lora_target_modules: [q_proj, k_proj, v_proj, o_proj]
max_length: 4096
packing: true # a gather moves every expert, so only full micro-batches hide it
per_device_train_batch_size: 1
global_batch_size: 16 # the result is the same on any number of GPUs
learning_rate: 1.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
logging_steps: 1
save_steps: 50
save_total_limit: 3
output_dir: output/gpt-oss-120b
