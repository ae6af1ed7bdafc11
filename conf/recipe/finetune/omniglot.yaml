# @package _global_
# Our own quick recipe. One wide episode is an ordinary batch of 64 images.
algorithm:
  inner_steps: 5
meta_batch_size: 1
train_n_way: 32
train_k_shot: 1
train_n_query: 1
meta_lr: 3e-3
schedule: cosine
