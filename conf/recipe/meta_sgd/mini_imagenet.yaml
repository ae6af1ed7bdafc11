# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/meta_sgd/cifar_fs@_global_
