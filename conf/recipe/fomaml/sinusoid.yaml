# @package _global_
# MAML's recipe.
defaults:
  - /recipe/maml/sinusoid@_global_
