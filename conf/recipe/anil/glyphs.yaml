# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/anil/omniglot@_global_
