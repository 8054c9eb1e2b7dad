# Whisper on clips of up to 30 s. Each evaluation transcribes the validation clips, for WER and CER.
#   shardtune train configs/whisper-speech.yaml --train_file clips/metadata.csv --language de
model_name_or_path: openai/whisper-large-v3
task: speech
language: en
quantization: int8
lora_r: 16
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: [q_proj, v_proj]
max_target_length: 128
per_device_train_batch_size: 8
learning_rate: 5.0e-4
warmup_ratio: 0.05
num_train_epochs: 3
validation_split: 0.1
output_dir: output/whisper-speech
