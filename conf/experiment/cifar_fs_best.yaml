# @package _global_
# CIFAR-FS: a classifier of the training classes, then logistic regression on its features.
# Each class is also turned into three more. Without batch norm, a support set of five images gets the same features
# as a large batch would, and no score is transductive. Other methods can start from it with pretrain=cifar_fs_best.
defaults:
  - override /dataset: cifar_fs
  - override /algorithm: logistic
  - override /learner: unit_conv

dataset:
  augment: {flip: true, crop: 0.12, colour: 0.2, turn_classes: true}
learner:
  widths: [48, 96, 192, 256, 256]
  norm: false
train_n_way: 64
train_k_shot: 1
train_n_query: 1
optimizer: muon
meta_lr: 3e-3
weight_decay: 0.15
schedule: linear
warmup_steps: 50
steps: 4500
meta_batch_size: 2
val_every: 1500
val_tasks: 400
test_tasks: 2000
log_every: 50
