# Teaches a small chat model to answer like a ship's captain.
#
#   shoal train finetune.yml
#
# Any key is also a flag. To try another model: --base-model distilbert/distilgpt2
base_model: HuggingFaceTB/SmolLM2-135M-Instruct # a Hub id or a folder
output_dir: out/finetune

datasets:
  - path: captain.jsonl # 120 model-written questions and answers
    type: alpaca # rows of instruction, input and output; only the output bears loss
val_set_size: 12 # rows held out for evaluation
sequence_len: 128 # longer rows are dropped

micro_batch_size: 12 # rows in one pass; lower it to save memory
gradient_accumulation_steps: 1 # passes in one optimizer step
num_epochs: 3

optimizer: adamw_torch
learning_rate: 5e-5
lr_scheduler: cosine
warmup_steps: 3
bf16: false # true keeps activations in 16 bits

logging_steps: 1
evals_per_epoch: 2
