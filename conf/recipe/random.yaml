# The default hyperparameters of the untrained policy on each data set, chosen for a short run.

# The default inner rate was the best on meta-validation.
navigation:
  algorithm: {discount: 0.0}

# These are MAML's values.
ant_dir, ant_vel:
  algorithm: {inner_lr: 0.07}
  train_n_query: 15
  meta_batch_size: 2
  meta_lr: 0.1
