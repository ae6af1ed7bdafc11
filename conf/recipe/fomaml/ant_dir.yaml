# @package _global_
# MAML's recipe for the ants.
defaults:
  - /recipe/maml/ant_dir@_global_
