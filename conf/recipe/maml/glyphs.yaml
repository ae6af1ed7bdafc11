# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/maml/omniglot@_global_
