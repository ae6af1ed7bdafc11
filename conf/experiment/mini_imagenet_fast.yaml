# @package _global_
# Second-order MAML on mini-ImageNet, with every layer adapting, by its default recipe for longer. Add shots=5shot.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: maml
  - override /learner: photo_conv

steps: 13500
val_every: 4500
val_tasks: 400
test_tasks: 2000
log_every: 100
