# @package _global_
# The LSTM with and without the gate biases that make it start as slow SGD.
defaults:
  - override /algorithm: lstm

compare: [algorithm.bias_init]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm.bias_init: true,false
