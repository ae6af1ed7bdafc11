# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/learned_optimizer/cifar_fs@_global_
