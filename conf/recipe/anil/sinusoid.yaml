# @package _global_
# Our own. The paper has no regression.
algorithm:
  inner_lr: 0.01
train_n_query: 10
steps: 5000
meta_lr: 3e-3
schedule: cosine
grad_clip: 10.0
