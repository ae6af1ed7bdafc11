# @package _global_
defaults:
  - /rl/tasks@_global_
  - _self_
  - override /learner: tanh_policy

dataset:
  _target_: meta_exp.rl.bodies.Locomotion
  body: ant
  aim: velocity
  goal_range: [0, 3]
  horizon: 200
  workers: null  # a process for each core
