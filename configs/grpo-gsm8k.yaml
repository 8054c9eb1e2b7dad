# GRPO on grade-school arithmetic, from OpenAI's GSM8K (MIT licence). A completion earns 1 if its
# last number is the last one in the row's `answer`.
#   shardtune train configs/grpo-gsm8k.yaml
model_name_or_path: Qwen/Qwen2.5-7B-Instruct
objective: grpo
dataset_name: openai/gsm8k
dataset_config: main
dataset_test_split: test[:256]
dataset_text_field: question
prompt_format: chat
reward_funcs: number_match
num_generations: 8
global_batch_size: 128
max_length: 512
max_completion_length: 512
mask_truncated_completions: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0
learning_rate: 2.0e-5
warmup_steps: 10
max_steps: 400
eval_on_start: true
eval_strategy: steps
eval_steps: 100
save_steps: 100
output_dir: output/grpo-gsm8k
