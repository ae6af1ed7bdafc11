# @package _global_
# An inner loop that was tuned on meta-validation.
algorithm:
  inner_lr: 0.04
  inner_lr_scales: [1, 0.25, 0.12]
  discount: 0.0
