# The default with --init: a gentle schedule that adapts a trained model to new text.
# The architecture, the tokenizer and dropout are the model's. NSP is on if it has an NSP head.
data:
  seq_len: 128
train:
  steps: 10000
  batch_size: 256
  learning_rate: 5e-5
  beta2: 0.98
  warmup: 0.06
  log_every: 20
eval:
  every_steps: 1000
checkpoint:
  every_steps: 1000
