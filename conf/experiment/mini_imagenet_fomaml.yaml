# @package _global_
# First-order MAML on mini-ImageNet, with the network and the augmentation of mini_imagenet_fast. Add shots=5shot.
defaults:
  - mini_imagenet_fast
  - _self_
  - override /algorithm: fomaml

algorithm:
  inner_lr: 1.5
train_k_shot: 5
steps: 12000
val_every: 6000
