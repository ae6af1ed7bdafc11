# @package _global_
# Searches the algorithm's space in conf/search/optuna.yaml. The study is kept in the sweep's folder.
defaults:
  - override /hydra/sweeper: search

hydra:
  mode: MULTIRUN
