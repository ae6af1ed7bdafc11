_target_: meta_exp.rl.policy.GaussianPolicy
hidden: [100, 100]
initial_std: 0.5  # on actions that span [-1, 1]
activation: relu
