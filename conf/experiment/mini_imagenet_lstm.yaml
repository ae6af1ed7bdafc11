# @package _global_
# The LSTM meta-learner on mini-ImageNet, with the gates and the inner loop of omniglot_lstm. Add shots=5shot.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: lstm
  - override /learner: photo_conv

steps: 6000
val_every: 3000
val_tasks: 400
test_tasks: 2000
log_every: 100
