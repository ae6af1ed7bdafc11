# @package _global_
defaults:
  - override /learner: photo_conv

dataset:
  _target_: meta_exp.data.CifarFS
  skip_unreadable: false
  augment: {flip: false, window: 1, crop: 0, warp: 0, colour: 0, mirror_classes: false, turn_classes: false}

n_query: 15
val_every: 500
test_tasks: 600
