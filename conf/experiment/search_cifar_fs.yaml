# @package _global_
# Compares methods on the data of experiment=cifar_fs_best. Each one sees the same images, with a smaller network.
defaults:
  - cifar_fs_best
  - _self_

stage: train
figures: none
learner:
  widths: [48, 64, 128, 192, 192]
train_n_way: 48
steps: 750
meta_batch_size: 1
val_every: 750
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm: nearest_neighbor,matching,r2d2
