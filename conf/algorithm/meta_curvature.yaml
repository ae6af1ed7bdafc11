_target_: meta_exp.algorithms.MetaCurvature
inner_lr: 0.4
inner_steps: 1
test_inner_steps: null  # as many as in training
