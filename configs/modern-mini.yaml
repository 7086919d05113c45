# modern-tiny's recipe at 3 layers of width 192 and 14 million tokens: an hour on two older cores.
extends: modern-tiny
model:
  hidden_size: 192
  num_layers: 3
train:
  steps: 3400
  batch_size: 32
