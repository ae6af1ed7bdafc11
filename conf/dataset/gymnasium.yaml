# @package _global_
# Your own Gymnasium environment, which needs a method set_task(goal).
defaults:
  - /rl/tasks@_global_
  - _self_

dataset:
  _target_: meta_exp.rl.gym_tasks.GymnasiumTasks
  env:
    _target_: ???
    _partial_: true
  goal_range: null  # [lowest, highest], or else
  goals: null  # a list, which all splits share
  horizon: 200
  workers: null  # a process for each core
