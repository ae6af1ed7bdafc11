# @package _global_
# MAML on 2D navigation, as in Finn, Abbeel and Levine (2017).
defaults:
  - override /dataset: navigation
  - override /algorithm: maml

algorithm:
  inner_lr: 0.1
  inner_lr_scales: [1, 0.5]
  discount: 0.99
  credit_steps: 0
train_k_shot: 20
train_n_query: 20
meta_batch_size: 20
meta_lr: 0.01
schedule: constant
steps: 500
