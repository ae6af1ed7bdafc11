# The default hyperparameters of BOIL on each data set, chosen for a short run. Its paper has no regression.

omniglot, glyphs:
  train_n_query: 2
  meta_lr: 3e-3
  schedule: cosine

# Training episodes have as many classes as the evaluation, because your data may have few.
folder:
  meta_batch_size: 4
  meta_lr: 3e-3
  schedule: cosine

cifar_fs, mini_imagenet:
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

# The features of a frozen encoder, of texts or of images.
features, text:
  meta_batch_size: 4
  meta_lr: 3e-4
  schedule: cosine

# if_groups takes its first value where tasks are groups, and its second where they are draws of classes.
table, arrays:
  algorithm: {inner_lr: "${if_groups:0.005, 0.5}"}
  meta_batch_size: "${if_groups:32, 4}"
  meta_lr: 1e-3
  schedule: cosine
