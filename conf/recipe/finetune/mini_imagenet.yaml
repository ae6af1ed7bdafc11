# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/finetune/cifar_fs@_global_
