# @package _global_
# The gates alone, and with an ordinary LSTM before them.
defaults:
  - override /algorithm: lstm

compare: [algorithm.layers]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm.layers: 1,2
