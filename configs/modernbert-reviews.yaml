# ModernBERT with one class for each text, from the columns `text` and `label`.
#   shardtune train configs/modernbert-reviews.yaml --train_file reviews.csv
model_name_or_path: answerdotai/ModernBERT-base
task: sequence_classification
quantization: none
lora_target_modules: [Wqkv]
per_device_train_batch_size: 16
learning_rate: 5.0e-4
num_train_epochs: 3
validation_split: 0.2
save_strategy: epoch
load_best_model_at_end: true
output_dir: output/modernbert-reviews
