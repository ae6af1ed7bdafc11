# @package _global_
# Our own quick recipe, which asks no more classes of the data than the evaluation does.
algorithm:
  inner_lr: 0.05
meta_batch_size: 4
meta_lr: 3e-3
schedule: cosine
