_target_: meta_exp.algorithms.SimpleShot
centre: true
