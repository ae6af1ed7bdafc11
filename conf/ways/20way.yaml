# @package _global_
n_way: 20
