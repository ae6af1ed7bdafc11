# @package _global_
# The outer loop that was tuned for MAML, so that the baselines have its budget.
meta_batch_size: 2
train_n_query: 15
meta_lr: 0.1
