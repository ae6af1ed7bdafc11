# @package _global_
# ANIL from a head of zeros on 20-way tasks, with a deeper network and wider training episodes than omniglot_best.
# Its depth wins experiment=search_omniglot_20way_best, in which the rate makes no difference. Other methods can start
# from its weights with init_from.
defaults:
  - override /dataset: omniglot
  - override /algorithm: anil
  - override /learner: unit_conv

dataset:
  augment: {crop: 0.1, warp: 0.25, mirror_classes: true}
learner:
  widths: [32, 48, 96, 128, 128, 128]
algorithm:
  zero_head: true
  inner_lr: 32.0  # the mean loss divides it among 128 classes
  inner_steps: 1
n_way: 20
train_n_way: 128
train_n_query: 1
optimizer: muon
meta_lr: 8e-3
weight_decay: 0.05
steps: 8000
meta_batch_size: 1
val_every: 4000
val_tasks: 1000
log_every: 100
