# The default hyperparameters of the in-context transformer on each data set, chosen for a short run.

# Training episodes have more classes than the usual test episodes.
omniglot, glyphs:
  train_n_way: 20
  train_n_query: 3
  meta_batch_size: 1
  meta_lr: 3e-3
  schedule: cosine

# Training episodes have as many classes as the evaluation, because your data may have few.
folder:
  meta_batch_size: 4
  meta_lr: 3e-3
  schedule: cosine

cifar_fs, mini_imagenet:
  train_n_way: 20
  train_n_query: 5
  meta_batch_size: 1
  meta_lr: 3e-3
  schedule: cosine

sinusoid:
  train_n_query: 10
  steps: 3000
  meta_lr: 3e-3
  warmup_steps: 100
  schedule: cosine
  grad_clip: 1.0

# The features of a frozen encoder, of texts or of images.
features, text:
  meta_lr: 3e-4
  schedule: cosine

# if_groups takes its first value where tasks are groups, and its second where they are draws of classes.
table, arrays:
  meta_batch_size: "${if_groups:32, 4}"
  meta_lr: 1e-3
  schedule: cosine
