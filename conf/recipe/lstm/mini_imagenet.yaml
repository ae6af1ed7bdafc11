# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/lstm/cifar_fs@_global_
