_target_: meta_exp.algorithms.InContext
layers: 2
heads: 4
head_size: 16
