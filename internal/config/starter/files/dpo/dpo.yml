# Teaches a small chat model to prefer a short answer to a long one.
#
#   shoal train dpo.yml
#   shoal inference dpo.yml --prompt "Why do whales sing?" --base   # before
#   shoal inference dpo.yml --prompt "Why do whales sing?"          # after
base_model: HuggingFaceTB/SmolLM2-135M-Instruct # a Hub id or a folder
output_dir: out/dpo

rl: dpo # raise the chosen answer's probability, and lower the rejected one's
rl_beta: 0.1 # a larger value keeps the model nearer to where it started
dpo_loss_type: [sigmoid, sft] # sft also trains on the chosen answer, which keeps the model fluent

datasets:
  # 72 model-written questions, each with a short answer. The rejected answers are the base model's own, mistakes and all.
  - path: brevity.jsonl
    type: chat_template.default
val_set_size: 8 # the number of pairs to hold out for evaluation
sequence_len: 256 # the most tokens in a prompt and one answer

micro_batch_size: 8 # the pairs in one forward and backward pass; lower it to save memory
num_epochs: 2

optimizer: adamw_torch
learning_rate: 2e-5
lr_scheduler: cosine
warmup_steps: 2
bf16: false

logging_steps: 1
evals_per_epoch: 2
