# The default hyperparameters of SimpleShot on each data set, chosen for a short run.

# The pretraining is that of algorithm=finetune. One wide episode is an ordinary batch of 64 images.
omniglot, glyphs, cifar_fs, mini_imagenet:
  train_n_way: 32
  train_k_shot: 1
  train_n_query: 1
  meta_batch_size: 1
  meta_lr: 3e-3
  schedule: cosine

# Training episodes have as many classes as the evaluation, because your data may have few.
folder:
  meta_batch_size: 4
  meta_lr: 3e-3
  schedule: cosine

# The features of a frozen encoder, of texts or of images.
features, text:
  meta_lr: 3e-4
  schedule: cosine

# if_groups takes its first value where tasks are groups, and its second where they are draws of classes.
table, arrays:
  meta_batch_size: "${if_groups:32, 4}"
  meta_lr: 1e-3
  schedule: cosine
