# @package _global_
# The recipe for a folder, with a training episode of its own.
defaults:
  - /recipe/protonet/folder@_global_
  - _self_

meta_batch_size: 1
train_n_way: 20
train_n_query: 5
