# @package _global_
# Trials side by side on one machine: a core each, or a GPU each.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
