# @package _global_
# Compares depths and rates for experiment=omniglot_20way_best, on short runs.
defaults:
  - omniglot_20way_best
  - _self_

stage: train
prune: halving
figures: none
steps: 600
val_every: 300
val_tasks: 500
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner.widths: "[32,48,96,96],[32,48,96,128,128,128]"
      meta_lr: 3e-3,8e-3
