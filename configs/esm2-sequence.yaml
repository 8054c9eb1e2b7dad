# ESM-2 with one class for each protein, from the columns `sequence` and `label`.
#   shardtune train configs/esm2-sequence.yaml --train_file proteins.csv --label_field location
model_name_or_path: facebook/esm2_t6_8M_UR50D
task: sequence_classification
quantization: nf4
double_quant: true
dtype: bf16
gradient_checkpointing: true
lora_r: 8
lora_alpha: 16
lora_target_modules: [query, key, value]
max_length: 1024
per_device_train_batch_size: 8
learning_rate: 1.0e-3
num_train_epochs: 5
validation_split: 0.2
save_strategy: epoch
load_best_model_at_end: true
output_dir: output/esm2-sequence
