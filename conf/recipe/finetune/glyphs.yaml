# @package _global_
# The quick Omniglot recipe.
defaults:
  - /recipe/finetune/omniglot@_global_
