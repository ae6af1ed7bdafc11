# @package _global_
# MAML's published recipe, without second derivatives.
defaults:
  - maml_mini_imagenet_paper
  - _self_
  - override /algorithm: fomaml
