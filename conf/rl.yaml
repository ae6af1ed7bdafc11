# Reinforcement learning: what its data sets share, and the form that each algorithm takes on them.
# inner_lr_scales has a factor on inner_lr for each inner step. Its last factor also holds for any later step.

# Each RL data set includes this section, which in turn picks the algorithm's section below.
tasks:
  defaults:
    - override /learner: policy
    - override /rl: ${algorithm}
  n_way: null
  k_shot: 20  # trajectories for each inner step
  n_query: ${k_shot}  # trajectories after the last inner step
  optimizer: trpo
  meta_lr: 0.05  # the limit on the KL divergence
  meta_batch_size: 4
  val_every: 20
  val_tasks: 4
  test_tasks: 20
  log_every: 1

maml:
  algorithm:
    _target_: meta_exp.rl.methods.MAML
    inner_lr: 0.3
    inner_lr_scales: [1, 0.5]
    test_inner_steps: 3
    discount: 0.95
    fisher_states: 1000
    credit_steps: 0
  steps: 60

fomaml:
  algorithm:
    _target_: meta_exp.rl.methods.FOMAML
    inner_lr: 0.3
    inner_lr_scales: [1, 0.5]
    test_inner_steps: 3
    discount: 0.95
    fisher_states: 1000
  steps: 60

finetune:
  algorithm:
    _target_: meta_exp.rl.methods.Pretrained
    inner_lr: 0.3
    inner_lr_scales: [1, 0.5]
    inner_steps: 3
    test_inner_steps: null  # as many as inner_steps
    discount: 0.95
    fisher_states: 1000
  steps: 60

oracle:
  algorithm:
    _target_: meta_exp.rl.methods.Oracle
    discount: 0.95
    fisher_states: 1000
  steps: 60

random:
  steps: 0
