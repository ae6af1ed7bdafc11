# @package _global_
# The LSTM with and without the log and sign preprocessing.
defaults:
  - override /algorithm: lstm

compare: [algorithm.preprocess]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm.preprocess: true,false
