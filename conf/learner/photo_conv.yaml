_target_: meta_exp.learners.PhotoConv
widths: [32, 48, 96, 128, 128]
feature_norm: 6.0
norm: false
test_window: 1.0
