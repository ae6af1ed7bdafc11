# @package _global_
# The recipe for a folder, with a training episode of its own.
defaults:
  - /recipe/reptile/folder@_global_
  - _self_

train_k_shot: 15
