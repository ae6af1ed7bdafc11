# @package _global_
# Our own. The paper has no regression.
algorithm:
  inner_lr: 0.005
train_n_query: 10
steps: 5000
grad_clip: 10.0
