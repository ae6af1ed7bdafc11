# @package _global_
algorithm:
  _target_: meta_exp.rl.methods.MAML
  inner_lr: 0.3
  inner_lr_scales: [1, 0.5]  # by inner step; the last holds from there on
  test_inner_steps: 3
  discount: 0.95
  fisher_states: 1000
steps: 60
