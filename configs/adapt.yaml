# What `bert-jax adapt` runs. docs/adapting.md says how each value was chosen.
# The rate, the batch, sentence pairs and the long rows follow from the model and the machine, unless you set them.
adapt:
  enabled: true
objective:
  kind: mlm
  generator_share: null
  mask_rate: 0.3
train:
  steps: 10000          # Only for `plan`: a run fits its steps to --hours.
  beta2: 0.98
  warmup: 0.06
  unigram_bias: true    # For a model that brings no MLM head.
  spare_rare_tokens: true
  log_every: 20
eval:
  every_steps: 500
  max_tokens: 32768
checkpoint:
  every_steps: 1000
