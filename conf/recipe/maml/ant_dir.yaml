# @package _global_
# Our own.
algorithm:
  inner_lr: 0.07
meta_batch_size: 2
train_n_query: 15
meta_lr: 0.1
