# @package _global_
algorithm:
  _target_: meta_exp.algorithms.Reptile
  inner_lr: 1e-3
  inner_steps: 5
  test_inner_steps: null  # as many as in training
  inner_optimizer: adam
  inner_batch_size: 10  # null is the whole support set

# The outer step: all the way to the adapted weights at first, and annealed to nothing.
optimizer: sgd
meta_lr: 1.0
schedule: linear
