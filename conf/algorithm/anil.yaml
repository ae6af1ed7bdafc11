_target_: meta_exp.algorithms.ANIL
inner_lr: 0.1
inner_steps: 5
test_inner_steps: null  # as many as in training
learn_inner_lr: false
zero_head: false
