# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/nearest_neighbor/cifar_fs@_global_
