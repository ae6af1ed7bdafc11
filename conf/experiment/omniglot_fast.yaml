# @package _global_
defaults:
  - override /dataset: omniglot
  - override /algorithm: maml
