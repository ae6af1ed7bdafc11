# @package _global_
# MAML's recipe.
defaults:
  - /recipe/maml/mini_imagenet@_global_
