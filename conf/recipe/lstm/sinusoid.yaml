# @package _global_
# Our own. The paper has no regression.
meta_batch_size: 8
train_n_query: 10
steps: 3000
meta_lr: 3e-3
schedule: cosine
grad_clip: 0.25
