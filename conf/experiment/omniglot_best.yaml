# @package _global_
# ANIL from a head of zeros, trained on wide, augmented episodes. Chosen on meta-validation.
defaults:
  - override /dataset: omniglot
  - override /algorithm: anil
  - override /learner: unit_conv

dataset:
  augment: {crop: 0.07, warp: 0.12, mirror_classes: true}
learner:
  widths: [32, 48, 96, 96]
algorithm:
  zero_head: true
  inner_lr: 16.0  # the mean loss divides it among 64 classes
  inner_steps: 1
train_n_way: 64
train_n_query: 1
optimizer: muon
meta_lr: 3e-3
schedule: cosine
steps: 4000
meta_batch_size: 2
val_every: 2000
val_tasks: 2000
log_every: 50
