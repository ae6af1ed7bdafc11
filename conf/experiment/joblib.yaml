# @package _global_
# The same as launcher=joblib, which also combines with another experiment.
defaults:
  - override /launcher: joblib
