# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/reptile/omniglot@_global_
