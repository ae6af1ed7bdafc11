# @package _global_
defaults:
  - /rl/tasks@_global_
  - _self_

dataset:
  _target_: meta_exp.rl.navigation.Navigation
  horizon: 100

k_shot: 40
val_tasks: 100
test_tasks: 200
