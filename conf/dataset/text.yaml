# @package _global_
defaults:
  - override /learner: features

dataset:
  _target_: meta_exp.data.Text
  path: ???  # a CSV, TSV, JSON Lines, Parquet or Excel file
  text: null  # the columns, where the header doesn't make them plain
  label: null
  split: null
  val_classes: null  # 16% of the classes
  test_classes: null  # 20%
  resplit: false
  exact_labels: false  # true accepts labels that look like lists, or like spellings of one another
  encoding: utf-8
  sheet: null  # of a workbook that has several
  tokenizer: null  # learner=transformer sets it

encoder: sentence-transformers/all-MiniLM-L6-v2
steps: 1000
val_every: 100
validate_start: true
val_tasks: 400
