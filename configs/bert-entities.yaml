# BERT with one class for each word, from the lists `tokens` and `ner_tags`.
#   shardtune train configs/bert-entities.yaml --train_file entities.jsonl
model_name_or_path: google-bert/bert-base-cased
task: token_classification
quantization: none
per_device_train_batch_size: 16
learning_rate: 1.0e-3
num_train_epochs: 3
validation_split: 0.2
save_strategy: epoch
load_best_model_at_end: true
output_dir: output/bert-entities
