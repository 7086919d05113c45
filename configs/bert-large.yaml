# BERT-Large: 24 layers of width 1024, trained as bert-base is.
extends: bert-base
model:
  hidden_size: 1024
  num_layers: 24
  num_heads: 16
  intermediate_size: 4096
