# @package _global_
dataset:
  _target_: meta_exp.data.Folder
  path: ???  # class folders, train/val/test folders of them, or a table of paths and labels
  image: null  # a table's columns, where its header doesn't make them plain
  label: null
  split: null
  image_folder: null  # where a table's paths start, from the table's own folder
  encoding: utf-8
  sheet: null  # of a workbook that has several
  image_size: null  # 84, or the images' own size if that is smaller
  channels: 3
  fit: crop  # or stretch
  levels: null  # [black, white] in images of more than 8 bits
  background: null  # behind transparent images: white, grey or black
  val_classes: null  # 16% of the classes
  test_classes: null  # 20%
  resplit: false
  min_images: 1
  skip_unreadable: false
  augment: {flip: false, window: 1, crop: 0, warp: 0, colour: 0, mirror_classes: false, turn_classes: false}

steps: 1000
val_tasks: 100
test_tasks: 400
