# @package _global_
# MAML++ as in Antoniou, Edwards and Storkey (2019), from the configs of their code. They test an ensemble, and this one model.
defaults:
  - override /dataset: omniglot
  - override /algorithm: maml_pp
  - override /learner: conv4

learner:
  width: 64
  head_init: xavier
algorithm:
  inner_lr: 0.1
  inner_steps: 5
  multi_step_until: 0.1
  first_order_until: 0
train_n_query: 1
steps: 50000
meta_batch_size: 8
meta_lr: 1e-3
val_every: 2000
val_tasks: 1000
log_every: 100
