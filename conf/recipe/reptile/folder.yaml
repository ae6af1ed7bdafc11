# @package _global_
# Our own quick recipe, which asks no more classes of the data than the evaluation does.
algorithm:
  test_inner_steps: 10
meta_batch_size: 2
train_k_shot: 5
train_n_query: 1
