_target_: meta_exp.algorithms.Finetune
inner_lr: null  # chosen on meta-validation
inner_steps: 10
test_inner_steps: null  # as many as inner_steps
