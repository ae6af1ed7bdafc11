# @package _global_
# The network without convolutions of Finn, Abbeel and Levine (2017).
defaults:
  - override /dataset: omniglot
  - override /algorithm: maml
  - override /learner: omniglot_mlp

adapt_layers: ["*", "-norm*"]
algorithm:
  inner_lr: 2.0  # their α of 0.4 is on a loss of N times the mean
  inner_steps: 1
  test_inner_steps: 3
train_n_query: ${k_shot}
steps: 60000
meta_batch_size: 32
meta_lr: 1e-3
schedule: constant
val_every: 2000
val_tasks: 1000
log_every: 100
