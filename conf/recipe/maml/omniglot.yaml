# @package _global_
# Our own quick recipe. The paper's is experiment=maml_omniglot_paper.
algorithm:
  inner_lr: 0.4
  inner_steps: 1
  test_inner_steps: 3
train_n_query: 2
meta_lr: 3e-3
schedule: cosine
