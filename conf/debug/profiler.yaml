# @package _global_
# A short run that prints where its time went. Use trainer.profiler=advanced or pytorch for more detail.
defaults:
  - override /logger: none

steps: 50
warmup_steps: 0
stage: train
figures: none
trainer:
  profiler: simple
