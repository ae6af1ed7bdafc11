# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/protonet/omniglot@_global_
