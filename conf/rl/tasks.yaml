# @package _global_
# What all reinforcement-learning data sets share. The other files here turn each algorithm into its RL form.
defaults:
  - override /learner: policy
  - override /rl: ${algorithm}

n_way: null
k_shot: 20  # trajectories for each inner step
n_query: ${k_shot}  # trajectories after the last
optimizer: trpo
meta_lr: 0.05  # the limit on the KL divergence
meta_batch_size: 4
val_every: 20
val_tasks: 4
test_tasks: 20
log_every: 1
