# @package _global_
# The recipe for a folder, with a training episode of its own.
defaults:
  - /recipe/maml_pp/folder@_global_
  - _self_

train_n_query: 5
