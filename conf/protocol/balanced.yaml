# @package _global_
# Every task has n_way classes, each with k_shot support examples and n_query queries.
protocol: null
