# @package _global_
# The inner rate is that of the MAML paper's code: with the 0.01 of its text, some test tasks diverge.
# The outer loop is our own, and shorter. The paper's is experiment=maml_sinusoid_paper.
algorithm:
  inner_lr: 0.001
  inner_steps: 1
  test_inner_steps: 10
train_k_shot: "${nearest:${k_shot}, {10: 10, 20: 20}}"
train_n_query: 10
steps: 30000
meta_lr: 3e-3
schedule: cosine
