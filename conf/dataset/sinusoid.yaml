# @package _global_
defaults:
  - override /learner: mlp

dataset:
  _target_: meta_exp.data.Sinusoid

n_way: null
k_shot: 5
n_query: 100
meta_batch_size: 25
val_every: 1000
val_tasks: 500
test_tasks: 2000
log_every: 100
