# @package _global_
algorithm:
  _target_: meta_exp.rl.methods.Oracle
  discount: 0.95
  fisher_states: 1000
steps: 60
