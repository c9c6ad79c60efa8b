# Trains a Llama with a million parameters from random weights. It needs no download.
#
#   shoal train from-scratch.yml
base_model: ./tiny-llama # this folder has a config.json and a byte-level tokenizer, but no weights
output_dir: out/from-scratch

datasets:
  - path: field-guide.jsonl # 128 model-written notes on water life
    type: completion # plain text in the column "text"; the model learns every token
val_set_size: 8 # the number of rows to hold out for evaluation
sequence_len: 128

micro_batch_size: 8
num_epochs: 8

optimizer: adamw_torch
learning_rate: 3e-3
lr_scheduler: cosine
warmup_steps: 10
bf16: false

logging_steps: 5
eval_steps: 30
