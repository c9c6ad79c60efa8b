# Teaches a small chat model to answer like a ship's captain.
#
#   shoal train finetune.yml
#
# Every key is also a flag. For example, to try another model, add --base-model distilbert/distilgpt2
base_model: HuggingFaceTB/SmolLM2-135M-Instruct # a Hub id or a folder
output_dir: out/finetune

datasets:
  - path: captain.jsonl # 120 model-written questions and answers
    type: alpaca # each row has an instruction, an input and an output; the model learns the output
val_set_size: 12 # the number of rows to hold out for evaluation
sequence_len: 128 # rows with more tokens than this are dropped

micro_batch_size: 12 # the rows in one forward and backward pass; lower it to save memory
gradient_accumulation_steps: 1 # the micro-batches in one optimizer step
num_epochs: 3

optimizer: adamw_torch
learning_rate: 5e-5
lr_scheduler: cosine
warmup_steps: 3
bf16: false # true keeps the activations in 16 bits, which saves memory

logging_steps: 1
evals_per_epoch: 2
