# @package _global_
# The same as sweeper=optuna, which also combines with another experiment.
defaults:
  - override /sweeper: optuna
