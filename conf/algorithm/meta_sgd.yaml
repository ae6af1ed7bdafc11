_target_: meta_exp.algorithms.MetaSGD
inner_lr: 0.4  # every rate's first value
inner_steps: 1
test_inner_steps: null  # as many as in training
