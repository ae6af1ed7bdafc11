# @package _global_
# Our own, tuned on meta-validation.
algorithm:
  inner_lr: 0.025
  inner_lr_scales: [1, 0.25, 0.12]
  discount: 0.2  # of advantages only. An action here pays at once, and later rewards add mostly noise
  fisher_states: 100
train_k_shot: 20
train_n_query: 5
meta_batch_size: 20
steps: 200
val_every: 50
schedule: linear
