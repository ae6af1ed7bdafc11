# @package _global_
# An inner loop of its own, tuned on meta-validation.
defaults:
  - /recipe/oracle/navigation@_global_
  - _self_

algorithm:
  inner_lr: 0.02
  inner_lr_scales: [1, 0.4, 0.2]
