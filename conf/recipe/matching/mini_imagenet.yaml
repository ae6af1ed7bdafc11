# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/matching/cifar_fs@_global_
