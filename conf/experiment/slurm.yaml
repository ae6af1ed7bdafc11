# @package _global_
# The same as launcher=slurm, which also combines with another experiment.
defaults:
  - override /launcher: slurm
