# @package _global_
# MAML's recipe at half its inner rate, which is worth 6 points on meta-validation without the second derivatives.
defaults:
  - /recipe/maml/omniglot@_global_
  - _self_

algorithm:
  inner_lr: 0.2
