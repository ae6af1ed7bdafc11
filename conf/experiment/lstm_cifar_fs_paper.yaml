# @package _global_
# The mini-ImageNet recipe of Ravi and Larochelle (2017), on CIFAR-FS.
defaults:
  - lstm_mini_imagenet_paper
  - _self_
  - override /dataset: cifar_fs
