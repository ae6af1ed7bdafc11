# @package _global_
# One meta-step and two tasks of each evaluation, in plain autograd, so that a breakpoint or a print works anywhere.
defaults:
  - override /logger: none

steps: 1
warmup_steps: 0
val_tasks: 2
test_tasks: 2
engine: loop
figures: none
