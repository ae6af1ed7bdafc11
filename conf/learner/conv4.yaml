_target_: meta_exp.learners.Conv4
width: 32
downsample: pool
head_init: zeros
norm_scale: true
