# @package _global_
dataset:
  _target_: meta_exp.data.Glyphs
  augment: {flip: false, window: 1, crop: 0, warp: 0, colour: 0, mirror_classes: false, turn_classes: false}

steps: 300
val_every: 50
val_tasks: 100
test_tasks: 400
