# @package _global_
# mini-ImageNet: a classifier of the training classes, then logistic regression on its features.
# Each class is also turned into three more. Other methods can start from it with pretrain=mini_imagenet_best.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: logistic
  - override /learner: photo_conv

dataset:
  augment: {flip: true, window: 0.76, colour: 0.2, turn_classes: true}
learner:
  widths: [32, 64, 128, 192, 256]
algorithm:
  augment: false
train_n_way: 64
train_k_shot: 1
train_n_query: 1
optimizer: muon
meta_lr: 3e-3
weight_decay: 0.1
schedule: linear
warmup_steps: 50
steps: 12000
meta_batch_size: 2
val_every: 6000
val_tasks: 400
test_tasks: 2000
log_every: 100
