_target_: meta_exp.algorithms.LearnedOptimizer
inner_steps: 10
test_inner_steps: null  # as many as in training
truncate_every: 5  # null keeps the whole unroll
hidden_size: 20
output_scale: 0.1
