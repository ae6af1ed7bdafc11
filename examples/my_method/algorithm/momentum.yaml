_target_: momentum.MomentumMAML
inner_lr: 0.1
momentum: 0.5
inner_steps: 2
test_inner_steps: null  # as many as in training
