# @package _global_
# Our own. The rates are meta-learned at meta_lr too, so it must be well below them.
algorithm:
  inner_lr: 0.01
train_n_query: 10
steps: 10000
meta_lr: 3e-3
schedule: cosine
grad_clip: 10.0
