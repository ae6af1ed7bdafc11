# Reinforcement learning only: random weights, fine-tuned on each task.
_target_: meta_exp.rl.methods.Untrained
inner_lr: 0.3
inner_lr_scales: [1, 0.5]  # by inner step; the last holds from there on
inner_steps: 3
test_inner_steps: null  # as many as inner_steps
discount: 0.95
