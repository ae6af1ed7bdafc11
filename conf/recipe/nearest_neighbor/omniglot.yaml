# @package _global_
# The pretraining of algorithm=finetune.
meta_batch_size: 1
train_n_way: 32
train_k_shot: 1
train_n_query: 1
meta_lr: 3e-3
schedule: cosine
