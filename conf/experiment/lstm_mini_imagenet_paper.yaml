# @package _global_
# The LSTM meta-learner of Ravi and Larochelle (2017), with the updates of their code. Add shots=5shot.
# Their code also divides each gradient by the batch size, which an input gate can learn.
defaults:
  - override /dataset: mini_imagenet
  - override /algorithm: lstm
  - override /learner: conv4

learner:
  head_init: xavier
algorithm:
  inner_steps: "${nearest:${k_shot}, {1: 12, 5: 8}}"
  layers: 2
  zero_head: false
query_norm: support
train_query_norm: batch
train_n_query: 15
steps: "${nearest:${k_shot}, {1: 75000, 5: 50000}}"
meta_batch_size: 1
optimizer: adam
meta_lr: 1e-3
schedule: constant
grad_clip: 0.25
val_every: 2000
log_every: 100
test_tasks: 2000
