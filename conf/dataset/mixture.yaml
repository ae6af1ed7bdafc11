# @package _global_
dataset:
  _target_: meta_exp.data.Mixture
  of: ???  # choices of dataset, each perhaps with keys of its own: [omniglot, {dataset: folder, path: photos}]
  held_out: []  # those that are only tested
  image_size: null  # that of the largest images

val_tasks: 200
test_tasks: 1000
