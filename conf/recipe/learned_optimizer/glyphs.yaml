# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/learned_optimizer/omniglot@_global_
