# @package _global_
# Our own quick recipe, which asks no more classes of the data than the evaluation does.
meta_batch_size: 1
meta_lr: 3e-3
schedule: cosine
grad_clip: 0.25
