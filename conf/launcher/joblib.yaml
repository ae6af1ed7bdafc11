# @package _global_
# Trials side by side on this machine, as -m runs them anyway.
defaults:
  - override /hydra/launcher: this_machine

hydra:
  mode: MULTIRUN
