# @package _global_
# mini-ImageNet: a classifier of the training classes, then the nearest class mean of its centred features.
# A wider network with three times the training images scored no higher on meta-validation.
# Other methods can start from it with pretrain=mini_imagenet_best. Add shots=5shot.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: simpleshot
  - override /learner: photo_conv

dataset:
  augment: {colour: 0.3}
learner:
  widths: [32, 64, 128, 192, 256]
train_n_way: 64
weight_decay: "${if_contains:${optimizer},muon,0.2}"
steps: 6000
val_every: 3000
val_tasks: 400
test_tasks: 2000
log_every: 100
