# @package _global_
# The inner loop that suits MAML without credit_steps.
defaults:
  - /recipe/oracle/navigation@_global_
  - _self_

algorithm:
  inner_lr: 0.04
  inner_lr_scales: [1, 0.25, 0.12]
