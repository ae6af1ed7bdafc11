# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/anil/cifar_fs@_global_
