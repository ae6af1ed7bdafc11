_target_: meta_exp.learners.ResNet12
widths: [64, 128, 256, 512]
