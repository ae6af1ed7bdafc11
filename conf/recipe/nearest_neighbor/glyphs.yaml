# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/nearest_neighbor/omniglot@_global_
