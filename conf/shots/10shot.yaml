# @package _global_
k_shot: 10
