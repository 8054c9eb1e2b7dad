# gpt-oss-20b with its MXFP4 experts as they are published and its attention adapted, on a card of 16 GiB.
#   shardtune train configs/gpt-oss-20b.yaml --train_file chats.jsonl
model_name_or_path: openai/gpt-oss-20b
lora_target_modules: [q_proj, k_proj, v_proj, o_proj]
max_length: 2048
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
output_dir: output/gpt-oss-20b
