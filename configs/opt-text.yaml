# OPT in int8 on plain text, or on rows with a `text` column.
#   shardtune train configs/opt-text.yaml --train_file corpus.txt
model_name_or_path: facebook/opt-6.7b
task: causal_lm
quantization: int8
lora_r: 16
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: [q_proj, v_proj]
max_length: 512
packing: true
learning_rate: 2.0e-4
warmup_ratio: 0.05
output_dir: output/opt-text
