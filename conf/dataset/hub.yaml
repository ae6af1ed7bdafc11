# @package _global_
dataset:
  _target_: meta_exp.data.from_hub
  path: ???  # a name on the Hugging Face hub, a data set's folder, or a Parquet file
  subset: null  # of a data set that has several
  image: null  # the columns, where their types and names don't make them plain
  text: null
  label: null
  split: null
  val_classes: null  # 16% of the classes
  test_classes: null  # 20%
  resplit: false
  tokenizer: null  # learner=transformer sets it
  # The others are for pictures, as in dataset=folder.
  image_size: null
  channels: 3
  fit: crop
  levels: null
  background: null
  min_images: 1
  skip_unreadable: false
  augment: {flip: false, window: 1, crop: 0, warp: 0, colour: 0, mirror_classes: false, turn_classes: false}

encoder: ${if_set:${dataset.text},sentence-transformers/all-MiniLM-L6-v2}
steps: 1000
val_tasks: 100
test_tasks: 400
