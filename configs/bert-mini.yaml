# BERT-Mini: 4 layers of width 256, trained as bert-base is.
extends: bert-base
model:
  hidden_size: 256
  num_layers: 4
  num_heads: 4
  intermediate_size: 1024
