# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/protonet/cifar_fs@_global_
