# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/maml/cifar_fs@_global_
