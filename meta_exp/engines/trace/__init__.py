"""Records a meta-gradient as one graph of torch's operators, which the compilers and `recompute` start from.

This package uses private parts of torch, so it is imported only when an engine needs it.
"""
