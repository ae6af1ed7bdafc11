# @package _global_
# Reptile as in Nichol, Achiam and Schulman (2018), for 5-way tasks.
defaults:
  - override /dataset: omniglot
  - override /algorithm: reptile
  - override /learner: conv4

learner:
  width: 64
  downsample: stride
  head_init: xavier
algorithm:
  inner_lr: 1e-3
  inner_steps: 5
  test_inner_steps: 50
  inner_batch_size: 10
train_k_shot: 10
train_n_query: 1
steps: 100000
meta_batch_size: 5
val_every: 5000
log_every: 100
