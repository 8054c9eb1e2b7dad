# Llama 2 70B, sharded over GPUs of 24 GB or more. `shardtune plan` shows the memory of each.
#   mpirun -np 16 shardtune train configs/llama-70b.yaml --train_file data.jsonl
model_name_or_path: meta-llama/Llama-2-70b-hf
quantization: nf4
sharding: auto # keeps as many blocks whole on each GPU as fit
lora_r: 8
lora_alpha: 16
lora_target_modules: [q_proj, k_proj, v_proj, o_proj]
max_length: 2048
packing: true
per_device_train_batch_size: 1
global_batch_size: 16 # the result is the same on any number of GPUs
learning_rate: 1.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
logging_steps: 1
save_steps: 50
save_total_limit: 3
output_dir: output/llama-70b
