# Adapts ESM-2 to a family of proteins, with no labels. Merge it, and train a classifier on the result.
#   shardtune train configs/esm2-masked.yaml --train_file proteins.fasta
model_name_or_path: facebook/esm2_t6_8M_UR50D
task: masked_lm
quantization: none
max_length: 1024
per_device_train_batch_size: 16
learning_rate: 5.0e-4
num_train_epochs: 10
validation_split: 0.05
load_best_model_at_end: true
early_stopping_patience: 2
output_dir: output/esm2-masked
