# @package _global_
# A classifier of all 64 training classes, whose features are then compared by their cosine. Only the method was
# searched, by experiment=search_cifar_fs. Other methods can start from its weights with init_from.
defaults:
  - override /dataset: cifar_fs
  - override /algorithm: nearest_neighbor
  - override /learner: unit_conv

dataset:
  augment: {flip: true, crop: 0.12, colour: 0.2}
learner:
  widths: [48, 96, 192, 256, 256]
train_n_way: 64
train_k_shot: 1
train_n_query: 1
optimizer: muon
meta_lr: 3e-3
weight_decay: 0.15
steps: 3000
meta_batch_size: 2
val_every: 1500
val_tasks: 400
test_tasks: 2000
log_every: 50
