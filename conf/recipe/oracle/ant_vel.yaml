# @package _global_
# The recipe for both ants.
defaults:
  - /recipe/oracle/ant_dir@_global_
