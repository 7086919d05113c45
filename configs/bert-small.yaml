# BERT-Small: 4 layers of width 512, trained as bert-base is.
extends: bert-base
model:
  hidden_size: 512
  num_layers: 4
  num_heads: 8
  intermediate_size: 2048
