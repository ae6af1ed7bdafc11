_target_: meta_exp.algorithms.Logistic
penalty: 1.0
augment: false
