# @package _global_
# The LSTM with a learned c0, and with a random one.
defaults:
  - override /algorithm: lstm

compare: [algorithm.learn_start]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm.learn_start: true,false
