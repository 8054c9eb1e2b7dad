# Mistral 7B as a language model of the `text` column of movie reviews.
#   shardtune train configs/mistral-7b-reviews.yaml --train_file reviews.csv
model_name_or_path: mistralai/Mistral-7B-v0.1
task: causal_lm
dataset_text_field: text
quantization: nf4
dtype: bf16
lora_r: 8
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: [q_proj, k_proj, v_proj]
max_length: 512
cuda_graphs: true
output_dir: output/mistral-7b-reviews
