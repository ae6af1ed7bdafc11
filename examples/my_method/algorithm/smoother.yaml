_target_: smoother.ResidualSmoother
