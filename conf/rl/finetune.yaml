# @package _global_
defaults:
  - /rl/adapting@_global_
  - _self_

algorithm:
  _target_: meta_exp.rl.methods.Pretrained
  inner_steps: 3
  test_inner_steps: null  # as many as inner_steps
