# @package _global_
# Our own quick recipe. The paper takes 10 shots in training, and 50 steps at test.
algorithm:
  inner_lr: 3e-3
  test_inner_steps: 10
meta_batch_size: 2
train_k_shot: 10
train_n_query: 1
