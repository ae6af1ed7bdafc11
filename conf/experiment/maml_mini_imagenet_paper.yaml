# @package _global_
# MAML as in Finn, Abbeel and Levine (2017), and their code where the paper is silent. Add shots=5shot.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: maml
  - override /learner: conv4

learner:
  head_init: xavier
  norm_scale: false
adapt_layers: ["*", "-*.norm"]
algorithm:
  inner_lr: 0.05  # their α of 0.01 is on a loss of N times the mean
  inner_steps: 5
  test_inner_steps: 10
train_n_query: 15
steps: 60000
meta_batch_size: "${nearest:${k_shot}, {1: 4, 5: 2}}"
meta_lr: 1e-3
schedule: constant
grad_clip: 10.0
grad_clip_by: value
val_every: 1000
log_every: 100
test_tasks: 2000
