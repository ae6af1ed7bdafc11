# @package _global_
# The LSTM with a learned forget gate, and with one fixed at 1.
defaults:
  - override /algorithm: lstm

compare: [algorithm.forget_gate]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm.forget_gate: true,false
