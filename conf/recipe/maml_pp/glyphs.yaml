# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/maml_pp/omniglot@_global_
