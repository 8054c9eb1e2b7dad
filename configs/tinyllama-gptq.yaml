# A GPTQ model, trained as it is stored, on Alpaca rows.
#   shardtune train configs/tinyllama-gptq.yaml --train_file alpaca.json
model_name_or_path: TheBloke/TinyLlama-1.1B-Chat-v1.0-GPTQ
dtype: fp16
lora_r: 16
lora_alpha: 16
lora_target_modules: [q_proj, k_proj, v_proj, o_proj]
packing: true
max_length: 512
per_device_train_batch_size: 4
gradient_checkpointing: true
learning_rate: 2.0e-4
lr_scheduler_type: linear
warmup_steps: 10
max_steps: 1000
max_grad_norm: 0.3
weight_decay: 0.01
adam_epsilon: 1.0e-4
logging_steps: 5
save_steps: 500
output_dir: output/tinyllama-gptq
