# modern-tiny's recipe at 4 layers of width 192 and 29 million tokens: about an hour on two recent cores.
extends: modern-tiny
model:
  hidden_size: 192
  num_layers: 4
objective:
  softmax_samples: 4096
train:
  steps: 7000
  batch_size: 32
speed:
  precision: bfloat16   # faster on processors with AVX-512 BF16; set float32 on others
