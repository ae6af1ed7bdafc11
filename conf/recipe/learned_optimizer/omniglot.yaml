# @package _global_
# Our own. The paper has no few-shot runs.
algorithm:
  inner_steps: 5
meta_batch_size: 1
train_n_query: 5
steps: 500
meta_lr: 3e-3
schedule: cosine
grad_clip: 1.0
