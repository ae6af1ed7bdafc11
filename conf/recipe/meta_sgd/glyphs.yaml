# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/meta_sgd/omniglot@_global_
