# @package _global_
# The in-context transformer, trained on wide episodes. Its network has no batch norm, so each query is answered alone.
defaults:
  - override /dataset: omniglot
  - override /algorithm: in_context
  - override /learner: unit_conv

dataset:
  augment: {mirror_classes: true}
learner:
  norm: false
train_n_way: 32
train_n_query: 1
optimizer: muon
meta_lr: 3e-3
warmup_steps: 50
steps: 1500
meta_batch_size: 2
val_every: 750
val_tasks: 1000
log_every: 50
