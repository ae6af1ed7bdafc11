_target_: scaled.ScaledStart
inner_lr: 0.01
decay: 0.001
