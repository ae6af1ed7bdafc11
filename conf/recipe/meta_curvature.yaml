# The default hyperparameters of Meta-Curvature on each data set, chosen for a short run.

omniglot, glyphs:
  train_n_query: 2
  meta_lr: 3e-3
  schedule: cosine

# Training episodes have as many classes as the evaluation, because your data may have few.
folder:
  algorithm: {inner_lr: 0.1}
  meta_batch_size: 4
  meta_lr: 3e-3
  schedule: cosine

cifar_fs, mini_imagenet:
  algorithm: {inner_lr: 0.1}
  train_n_query: 5
  meta_batch_size: 4
  meta_lr: 3e-3
  schedule: cosine

sinusoid:
  algorithm: {inner_lr: 0.01}
  train_n_query: 10
  steps: 10000
  meta_lr: 3e-3
  schedule: cosine
  grad_clip: 10.0

# On the features of a frozen encoder, of texts or of images. Long features let the head learn at a rate that is small
# enough for the body. With one shot, one step finds the nearest example. With more, it takes several steps to beat
# the nearest class mean.
features:
  algorithm:
    inner_lr: "${nearest:${k_shot}, {1: 0.5, 2: 0.12}}"
    inner_steps: "${nearest:${k_shot}, {1: 1, 2: 5}}"
    test_inner_steps: "${nearest:${k_shot}, {1: 1, 2: 10}}"
  learner: {feature_norm: 16.0, centre: true}
  meta_batch_size: 4
  meta_lr: 3e-4
  schedule: cosine

text:
  meta_lr: 3e-4
  schedule: cosine

# if_groups takes its first value where tasks are groups, and its second where they are draws of classes.
table, arrays:
  algorithm: {inner_lr: "${if_groups:0.02, 1.0}"}
  meta_batch_size: "${if_groups:32, 4}"
  meta_lr: 1e-3
  schedule: cosine
