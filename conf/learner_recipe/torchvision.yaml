# @package _global_
defaults:
  - timm@_global_
