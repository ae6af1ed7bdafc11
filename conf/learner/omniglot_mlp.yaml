# The MAML paper's Omniglot network without convolutions.
_target_: meta_exp.learners.MLP
hidden: [256, 128, 64, 64]
norm: true
init_std: null
activation: relu
