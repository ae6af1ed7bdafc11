# @package _global_
algorithm:
  _target_: meta_exp.algorithms.MAMLPlusPlus
  inner_lr: 0.1  # every rate's first value
  inner_steps: 3
  test_inner_steps: null  # as many as in training
  multi_step_until: 0.1  # shares of training
  first_order_until: 0.33

schedule: cosine
