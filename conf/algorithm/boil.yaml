_target_: meta_exp.algorithms.BOIL
inner_lr: 0.5
inner_steps: 1
test_inner_steps: null  # as many as in training
