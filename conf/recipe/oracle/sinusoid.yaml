# @package _global_
# The MAML paper's oracle, with our own shorter outer loop.
train_n_query: 10
steps: 5000
meta_lr: 1e-2
schedule: cosine
