_target_: meta_exp.algorithms.MetaBaseline
pretrain_until: 0.7  # a share of training
cosine_scale: 10.0  # its first value
