# @package _global_
# What the methods that train a start and then adapt it share.
algorithm:
  inner_lr: 0.3
  inner_lr_scales: [1, 0.5]  # by inner step; the last holds from there on
  test_inner_steps: 3
  discount: 0.95
  fisher_states: 1000
steps: 60
