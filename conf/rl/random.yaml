# @package _global_
steps: 0
