# @package _global_
# omniglot_best for queries that stand alone. Five support images give poor statistics, and on meta-validation no norm
# at all beat both group norm and training with those statistics.
defaults:
  - omniglot_best
  - _self_

learner:
  norm: false
query_norm: support
steps: 6000
