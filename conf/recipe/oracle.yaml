# The default hyperparameters of the oracle on each data set, chosen for a short run.

# This is the MAML paper's oracle, with a shorter outer loop.
sinusoid:
  train_n_query: 10
  steps: 5000
  meta_lr: 1e-2
  schedule: cosine

# The outer loop is the one that was tuned for MAML, so that both have the same budget.
navigation:
  algorithm: {discount: 0.0, fisher_states: 100}
  train_n_query: 5
  meta_batch_size: 20
  steps: 150
  meta_lr: 0.03
  schedule: linear
  val_every: 50

# The outer loop is the one that was tuned for MAML, so that both have the same budget.
ant_dir, ant_vel:
  train_n_query: 15
  meta_batch_size: 2
  meta_lr: 0.1
