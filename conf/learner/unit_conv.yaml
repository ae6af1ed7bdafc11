_target_: meta_exp.learners.UnitConv
widths: [32, 32, 64, 64]
feature_norm: 6.0
norm: true
