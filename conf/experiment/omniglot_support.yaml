# @package _global_
# omniglot_fast, trained as it is tested: each query on its own, with the support set's statistics.
defaults:
  - omniglot_fast
  - _self_

query_norm: support
