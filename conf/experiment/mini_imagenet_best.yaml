# @package _global_
# mini-ImageNet: a classifier of the training classes, then the nearest class mean of its centred features.
# Other methods can start from it with pretrain=mini_imagenet_best. Add shots=5shot.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: simpleshot
  - override /learner: photo_conv

dataset:
  augment: {window: 0.57, colour: 0.3}
learner:
  widths: [32, 64, 128, 256, 384]
  test_window: 0.57
train_n_way: 64
weight_decay: "${if_contains:${optimizer},muon,0.15}"
meta_batch_size: 3
steps: 12000
val_every: 12000
val_tasks: 400
test_tasks: 2000
log_every: 100
