# @package _global_
# MAML's published recipe for mini-ImageNet, on CIFAR-FS.
defaults:
  - maml_mini_imagenet_paper
  - _self_
  - override /dataset: cifar_fs
