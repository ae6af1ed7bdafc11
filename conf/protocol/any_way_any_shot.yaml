# @package _global_
protocol:
  _target_: meta_exp.data.protocols.AnyWayAnyShot
  min_ways: 2
  min_shots: 1

# These are the most that a task has.
n_way: 20
k_shot: 20
n_query: 20
