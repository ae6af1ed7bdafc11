# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/lstm/omniglot@_global_
