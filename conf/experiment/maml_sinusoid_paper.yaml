# @package _global_
# MAML as in Finn, Abbeel and Levine (2017), with the inner rate of their code.
defaults:
  - override /dataset: sinusoid
  - override /algorithm: maml

algorithm:
  inner_lr: 0.001
  inner_steps: 1
  test_inner_steps: 10
train_k_shot: 10
train_n_query: 10
meta_lr: 1e-3
schedule: constant
steps: 70000
val_every: 5000
log_every: 200
learner:
  init_std: 0.01
