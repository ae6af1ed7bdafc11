# @package _global_
# Our own quick recipe, with the paper's clipping. The paper has no Omniglot runs.
meta_batch_size: 1
train_n_query: 5
meta_lr: 3e-3
schedule: cosine
grad_clip: 0.25
