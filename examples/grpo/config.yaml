# Teaches a small chat model to answer from a note, correctly and briefly. It is shown no answer:
# rewards.py scores what it writes.
#   shardtune train examples/grpo/config.yaml
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
objective: grpo
train_file: examples/grpo/train.jsonl
validation_file: examples/grpo/validation.jsonl
reward_command: python3 examples/grpo/rewards.py
output_dir: output/grpo

temperature: 0.8
num_generations: 8
per_device_train_batch_size: 64
max_completion_length: 16
max_length: 128
lora_r: 16
lora_alpha: 32
lora_dropout: 0
learning_rate: 2.0e-4
logging_steps: 1
eval_on_start: true
