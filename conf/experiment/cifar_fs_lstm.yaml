# @package _global_
# The LSTM meta-learner on CIFAR-FS, with the gates and the inner loop of omniglot_lstm. Its values haven't been searched.
defaults:
  - override /dataset: cifar_fs
  - override /algorithm: lstm
  - override /learner: unit_conv

dataset:
  augment: {flip: true, crop: 0.12, colour: 0.2}
learner:
  widths: [32, 64, 64, 96]
  feature_norm: 25.0  # the input gate starts near 0.01, and longer features make up for so small a step
algorithm:
  layers: 1
  inner_steps: 2
  zero_head: true
train_n_query: 6
optimizer: muon
meta_lr: 3e-3
grad_clip: null
steps: 6000
meta_batch_size: 2
val_every: 2000
val_tasks: 400
test_tasks: 2000
log_every: 100
