# @package _global_
# The recipe for a folder, with a training episode of its own.
defaults:
  - /recipe/finetune/folder@_global_
  - _self_

meta_batch_size: 1
train_n_way: 32
train_k_shot: 1
train_n_query: 1
