# modern-tiny's recipe at 4 layers of width 192 and 29 million tokens: under an hour on two recent cores.
extends: modern-tiny
model:
  hidden_size: 192
  num_layers: 4
train:
  steps: 7000
  batch_size: 32
