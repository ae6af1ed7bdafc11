# @package _global_
# Second-order MAML on CIFAR-FS, with every layer adapting. It is the default recipe, for longer. Add shots=5shot.
defaults:
  - override /dataset: cifar_fs
  - override /algorithm: maml
  - override /learner: photo_conv

steps: 5000
val_every: 2500
val_tasks: 400
test_tasks: 2000
log_every: 100
