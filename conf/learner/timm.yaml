_target_: meta_exp.learners.Timm
name: resnet18.a1_in1k
pretrained: true
weights: null  # a local file, in place of the hub's
resize: null  # the images' size, or 96 if they are smaller, or the one size that the model takes
feature_norm: 4.0
freeze: []
