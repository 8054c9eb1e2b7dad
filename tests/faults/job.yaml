# A small run that uses everything a resume must restore. The tests give the model and the data.
device: cpu
sharding: full
lora_r: 4
lora_dropout: 0.1
global_batch_size: 6
per_device_train_batch_size: 2
learning_rate: 0.005
lr_scheduler_type: cosine
warmup_steps: 5
logging_steps: 1
save_steps: 2
save_total_limit: 3
