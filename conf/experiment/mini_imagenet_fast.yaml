# @package _global_
# Second-order MAML on mini-ImageNet, with every layer adapting. Add shots=5shot.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: maml
  - override /learner: photo_conv

dataset:
  augment: {flip: true, window: 0.57, colour: 0.1}
algorithm:
  inner_lr: 1.5
  inner_steps: 1
  test_inner_steps: 1
train_k_shot: 4
train_n_query: 10
optimizer: muon
meta_lr: 3e-3
weight_decay: 0.05
schedule: linear
warmup_steps: 50
steps: 13500
meta_batch_size: 2
val_every: 4500
val_tasks: 400
test_tasks: 2000
log_every: 100
