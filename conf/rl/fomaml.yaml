# @package _global_
defaults:
  - /rl/adapting@_global_
  - _self_

algorithm:
  _target_: meta_exp.rl.methods.FOMAML
