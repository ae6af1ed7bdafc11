# @package _global_
# The MAML paper's baseline, with our own shorter outer loop.
train_n_query: 10
steps: 3000
meta_lr: 3e-3
schedule: cosine
