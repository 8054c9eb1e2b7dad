# Flan-T5 on summaries. Each evaluation decodes the validation rows, for ROUGE.
#   shardtune train configs/flan-t5-summaries.yaml --train_file dialogues.jsonl \
#     --dataset_text_field dialogue --target_field summary
model_name_or_path: google/flan-t5-large
task: seq2seq
quantization: nf4
lora_r: 16
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: [q, v]
max_length: 512
max_target_length: 128
learning_rate: 1.0e-3
num_train_epochs: 3
validation_split: 0.1
output_dir: output/flan-t5-summaries
