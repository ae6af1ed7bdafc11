# @package _global_
# A head on features of a fixed length takes a large step.
algorithm:
  inner_lr: 1.0
  inner_steps: 10
