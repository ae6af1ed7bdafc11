# @package _global_
# Second-order MAML on 5-way tasks, with every layer adapting. Chosen on meta-validation.
defaults:
  - override /dataset: omniglot
  - override /algorithm: maml
  - override /learner: unit_conv

dataset:
  augment: {mirror_classes: true}
algorithm:
  inner_lr: 1.0
  test_inner_steps: 1
optimizer: muon
meta_lr: 3e-3
steps: 5000
meta_batch_size: 4
val_every: 2500
log_every: 100
