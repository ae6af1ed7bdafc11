_target_: momentum.MomentumMAML
inner_lr: 0.1
momentum: 0.5
inner_steps: 2
