# @package _global_
# MAML on the cheetah's two directions, as in Finn, Abbeel and Levine (2017). Their simulator was rllab's.
defaults:
  - override /dataset: cheetah_dir
  - override /algorithm: maml

algorithm:
  inner_lr: 0.1
  inner_lr_scales: [1, 0.5]
  discount: 0.99
meta_batch_size: 40
meta_lr: 0.01
schedule: constant
steps: 500
