# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/reptile/cifar_fs@_global_
