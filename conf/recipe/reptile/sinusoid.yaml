# @package _global_
# Our own.
algorithm:
  inner_lr: 0.005
  inner_steps: 10
  inner_optimizer: sgd
meta_batch_size: 10
train_k_shot: 50
train_n_query: 10
steps: 5000
