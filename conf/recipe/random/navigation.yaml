# @package _global_
# The default inner rate was the best on meta-validation.
algorithm:
  discount: 0.0
