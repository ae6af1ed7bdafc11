# @package _global_
dataset:
  _target_: meta_exp.data.Omniglot
  split: characters  # or alphabets
  rotate: true
  augment: {flip: false, window: 1, crop: 0, warp: 0, colour: 0, mirror_classes: false, turn_classes: false}

n_query: "${nearest:${k_shot}, {1: 1, 5: 5}}"  # as many as shots, as in the MAML paper
val_tasks: 400
test_tasks: 2000
