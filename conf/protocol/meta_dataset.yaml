# @package _global_
protocol:
  _target_: meta_exp.data.protocols.MetaDataset
  min_ways: 5
  max_support: 500

n_way: 50  # at most
k_shot: 100  # the most that one class adds to the size of the support set
n_query: 10  # at most
