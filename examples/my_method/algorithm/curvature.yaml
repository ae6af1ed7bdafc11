_target_: curvature.Curvature
inner_lr: 0.4
inner_steps: 1
test_inner_steps: 3
