# @package _global_
# A head on features of a fixed length takes a large step.
algorithm:
  inner_lr: 2.0
