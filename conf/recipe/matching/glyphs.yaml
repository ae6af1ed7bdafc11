# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/matching/omniglot@_global_
