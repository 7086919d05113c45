# The ModernBERT-large architecture, trained as modern-base is but at a lower rate.
extends: modern-base
model:
  hidden_size: 1024
  num_layers: 28
  num_heads: 16
  intermediate_size: 2624
train:
  learning_rate: 3e-4
