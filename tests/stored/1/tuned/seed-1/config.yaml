seed: 1
init: export
model:
  family: bert
  vocab_size: 120
  hidden_size: 8
  embedding_size: null
  num_layers: 1
  shared_layers: false
  num_heads: 2
  intermediate_size: 8
  max_positions: 32
  type_vocab_size: 2
  positions: learned
  norm: post
  feed_forward: gelu
  bias: true
  local_window: null
  global_every: 3
  rope_theta: 160000.0
  local_rope_theta: 10000.0
  norm_eps: 1.0e-12
  dropout: 0.1
  attention_dropout: 0.1
  init_std: 0.02
tokenizer:
  source: null
  kind: wordpiece
  vocab_size: 30522
  lowercase: false
  strip_accents: false
text:
  layout: auto
  field: null
  encoding: null
  skip_bad_records: false
  deduplicate: false
  heldout_share: 0.02
data:
  paths: []
  eval_paths: []
  weights: []
  seq_len: 32
objective:
  pairs: none
  masking: token
  mask_rate: 0.15
  max_span: 3
  short_share: 0.1
  softmax_samples: null
  generator_share: null
  teacher: null
  temperature: 2.0
task:
  name: classify
  epochs: 1
  metric: null
  text_column: null
  second_column: null
  label_column: null
  no_answer_threshold: null
train:
  steps: 1
  batch_size: 4
  microbatches: auto
  optimizer: adamw
  learning_rate: 0.001
  muon_learning_rate: 0.01
  beta1: 0.9
  beta2: 0.999
  eps: 1.0e-06
  weight_decay: 0.01
  clip_norm: 1.0
  schedule: linear
  warmup: 0.1
  decay_share: 0.2
  unigram_bias: false
  neighbour_init: false
  phases: []
  log_every: 10
  max_skipped: 5
  stall_minutes: 30.0
eval:
  every_steps: 1
  max_tokens: 500000
  batch_size: null
checkpoint:
  every_steps: 5000
  every_minutes: 10.0
  keep: 2
mesh:
  fsdp: auto
  tensor: 1
  join_minutes: 2.0
speed:
  precision: auto
  attention: auto
  attention_block: 512
  remat: false
  scan_layers: false
  profile_at: null
