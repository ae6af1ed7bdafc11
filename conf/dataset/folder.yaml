# @package _global_
dataset:
  _target_: meta_exp.data.Folder
  path: ???  # class folders, train/val/test folders of them, or a CSV file
  image_size: null  # 84, or the images' own size if that is smaller
  channels: 3
  fit: crop  # or stretch
  val_classes: null  # 16% of the classes
  test_classes: null  # 20%
  resplit: false
  min_images: 1
  skip_unreadable: false
  augment: {flip: false, crop: 0, warp: 0, colour: 0, mirror_classes: false}

steps: 1000
val_tasks: 100
test_tasks: 400
