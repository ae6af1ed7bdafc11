# @package _global_
# The outer loop of MAML's quick recipe.
train_n_query: 2
meta_lr: 3e-3
schedule: cosine
