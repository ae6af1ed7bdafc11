# @package _global_
# The LSTM meta-learner on mini-ImageNet, by its default recipe for longer: the gates alone, one inner step, and
# second derivatives. Add shots=5shot.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: lstm
  - override /learner: photo_conv

steps: 5000
val_every: 2500
val_tasks: 400
test_tasks: 2000
log_every: 100
