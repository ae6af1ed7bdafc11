# @package _global_
# MAML's recipe.
defaults:
  - /recipe/maml/glyphs@_global_
