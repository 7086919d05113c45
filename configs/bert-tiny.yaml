# BERT-Tiny: 2 layers of width 128, trained as bert-base is.
extends: bert-base
model:
  hidden_size: 128
  num_layers: 2
  num_heads: 2
  intermediate_size: 512
