_target_: meta_exp.learners.Torchvision
name: resnet18
pretrained: true
resize: null  # the images' size, or 96 if they are smaller, or the one size that the model takes
feature_norm: 4.0
freeze: []
