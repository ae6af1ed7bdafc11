# @package _global_
# Our own, tuned on meta-validation.
defaults:
  - /recipe/oracle/navigation@_global_
  - _self_

algorithm:
  inner_lr: 0.15
  inner_lr_scales: [1, 0.05, 0.03]
  credit_steps: 10
