# @package _global_
# The LSTM with gradient independence, and with second derivatives kept.
defaults:
  - override /algorithm: lstm

compare: [algorithm.second_order]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm.second_order: false,true
