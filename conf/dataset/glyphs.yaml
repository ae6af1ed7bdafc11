# @package _global_
dataset:
  _target_: meta_exp.data.Glyphs

steps: 300
val_every: 50
val_tasks: 100
test_tasks: 400
