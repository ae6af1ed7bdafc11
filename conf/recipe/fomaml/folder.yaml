# @package _global_
# MAML's recipe.
defaults:
  - /recipe/maml/folder@_global_
