# @package _global_
# The quick CIFAR-FS recipe.
defaults:
  - /recipe/maml_pp/cifar_fs@_global_
