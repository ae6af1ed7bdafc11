# @package _global_
# The mini-ImageNet recipe of Ravi and Larochelle (2017), on Omniglot.
defaults:
  - lstm_mini_imagenet_paper
  - _self_
  - override /dataset: omniglot
