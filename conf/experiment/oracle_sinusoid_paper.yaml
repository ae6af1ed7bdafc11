# @package _global_
# The oracle of Finn, Abbeel and Levine (2017).
defaults:
  - override /dataset: sinusoid
  - override /algorithm: oracle

train_k_shot: 10
train_n_query: 10
meta_lr: 1e-3
schedule: constant
steps: 70000
val_every: 5000
log_every: 200
learner:
  init_std: 0.01
