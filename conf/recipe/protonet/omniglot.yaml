# @package _global_
# Our own quick recipe. As in the paper, training episodes are wider than the usual test ones.
meta_batch_size: 1
train_n_way: 20
train_n_query: 3
meta_lr: 3e-3
schedule: cosine
