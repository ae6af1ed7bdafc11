# @package _global_
# Our own.
defaults:
  - /recipe/oracle/ant_dir@_global_
  - _self_

algorithm:
  inner_lr: 0.07
