# @package _global_
# MAML's recipe.
defaults:
  - /recipe/maml/cifar_fs@_global_
