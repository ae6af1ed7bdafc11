# @package _global_
# MAML's recipe.
defaults:
  - /recipe/maml/omniglot@_global_
