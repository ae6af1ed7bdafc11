# @package _global_
# The LSTM meta-learner, first-order, with every layer adapting. Its values were compared on
# meta-validation, but in no sweep.
defaults:
  - override /dataset: omniglot
  - override /algorithm: lstm
  - override /learner: unit_conv

dataset:
  augment: {crop: 0.07, warp: 0.12, mirror_classes: true}
learner:
  widths: [32, 32, 64, 64, 64]
  feature_norm: 25.0  # the input gate starts near 0.01, and longer features make up for so small a step
algorithm:
  layers: 1
  inner_steps: 2
  zero_head: true
train_n_query: 2
optimizer: muon
meta_lr: 3e-3
grad_clip: null
steps: 18000
meta_batch_size: 4
val_every: 9000
val_tasks: 2000
log_every: 100
