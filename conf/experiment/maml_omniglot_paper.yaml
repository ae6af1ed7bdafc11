# @package _global_
# MAML as in Finn, Abbeel and Levine (2017), and their code where the paper is silent. Add ways=20way or shots=5shot.
defaults:
  - override /dataset: omniglot
  - override /algorithm: maml
  - override /learner: conv4

learner:
  width: 64
  downsample: stride
  head_init: normal
  norm_scale: false
adapt_layers: ["*", "-*.norm"]
algorithm:
  inner_lr: 2.0  # their α of 0.4 (20-way: 0.1) is on a loss of N times the mean
  inner_steps: "${nearest:${n_way}, {5: 1, 20: 5}}"
  test_inner_steps: "${nearest:${n_way}, {5: 3, 20: 5}}"
train_n_query: ${k_shot}
steps: 60000
meta_batch_size: "${nearest:${n_way}, {5: 32, 20: 16}}"
optimizer: adam
meta_lr: 1e-3
schedule: constant
val_every: 2000
val_tasks: 1000
log_every: 100
