# Rewards a small chat model for answering a sum rightly, and in the form "14 + 9 = 23".
#
#   shoal train grpo.yml      # watch the reward rise
#   shoal evaluate grpo.yml   # the base and the tuned model, on the held-out sums
#   shoal inference grpo.yml --prompt "What is 14 + 9?"
base_model: HuggingFaceTB/SmolLM2-135M-Instruct # a Hub id or a folder
output_dir: out/grpo

rl: grpo # sample several answers to each prompt, and make those with the higher rewards likelier
trl:
  reward_funcs:
    - number_match # 1 if the last number is that in the row's column answer
    - {type: regex, name: equation, pattern: '^\d+ \+ \d+ = \d+\.?$'} # 1 if there is an equation, and nothing else
  reward_weights: [1, 0.5]
  num_generations: 8 # the completions of each prompt
  max_completion_length: 16
  log_completions: true # write them all to out/grpo/completions.jsonl

datasets:
  - path: sums.jsonl # generated sums of two numbers up to 20
val_set_size: 40 # the number of prompts to hold out for evaluation

micro_batch_size: 16 # the completions in one forward and backward pass; lower it to save memory
gradient_accumulation_steps: 2 # so a step has 32 completions, of 4 prompts
max_steps: 40

optimizer: adamw_torch
learning_rate: 2e-5
lr_scheduler: constant
bf16: false

logging_steps: 1
eval_steps: 20
