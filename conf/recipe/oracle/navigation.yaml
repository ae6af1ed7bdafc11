# @package _global_
# The outer loop that was tuned for MAML, so that the baselines have its budget.
algorithm:
  discount: 0.0  # of advantages only. An action here pays at once, and later rewards add mostly noise
  fisher_states: 100
train_n_query: 5
meta_batch_size: 20
steps: 150
meta_lr: 0.03
schedule: linear
val_every: 50
