# Qwen3-235B-A22B in NF4 with its attention adapted, on 4 GPUs of 48 GB or 8 of 24 GB.
#   shardtune prepare configs/qwen3-235b-a22b.yaml --train_file chats.jsonl
#   sbatch launch/slurm/single-node.sbatch configs/qwen3-235b-a22b.yaml --train_file chats.jsonl
# With its experts adapted too, it needs 8 GPUs of 48 GB and 128 GiB of host memory:
#   sbatch --nodes=1 launch/slurm/train.sbatch configs/qwen3-235b-a22b.yaml --train_file chats.jsonl \
#     --lora_target_modules all-linear
model_name_or_path: Qwen/Qwen3-235B-A22B
quantization: nf4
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
output_dir: output/qwen3-235b-a22b
