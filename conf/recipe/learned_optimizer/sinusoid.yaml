# @package _global_
# Our own. The paper has no few-shot runs.
meta_batch_size: 4
train_n_query: 25
steps: 1000
val_every: 250
meta_lr: 1e-2
schedule: cosine
grad_clip: 1.0
