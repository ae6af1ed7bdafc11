# @package _global_
# MAML's recipe.
defaults:
  - /recipe/maml/navigation@_global_
