_target_: meta_exp.learners.MLP
hidden: [40, 40]
norm: false
init_std: null
activation: relu
