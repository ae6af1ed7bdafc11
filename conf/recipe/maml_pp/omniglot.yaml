# @package _global_
# Our own quick recipe.
meta_batch_size: 4
train_n_query: 2
meta_lr: 3e-3
