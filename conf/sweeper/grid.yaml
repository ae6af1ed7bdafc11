# @package _global_
# Every combination of the values that you list.
