# Teaches a small chat model to answer like a pirate. scripts/quickstart runs it.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_file: examples/quickstart/train.jsonl
validation_file: examples/quickstart/validation.jsonl
output_dir: output/quickstart

quantization: nf4
lora_r: 16
max_length: 128
per_device_train_batch_size: 8
learning_rate: 1.0e-3
warmup_steps: 2
logging_steps: 5
eval_on_start: true
max_new_tokens: 32
