# @package _global_
defaults:
  - override /dataset: omniglot
  - override /algorithm: maml

# Chosen on meta-validation in runs of a quarter of this length, where small meta-batches learned most from each task.
steps: 24000
meta_batch_size: 4
meta_lr: 2e-3
val_every: 4000
val_tasks: 1000
log_every: 100
