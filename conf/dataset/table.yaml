# @package _global_
defaults:
  - override /learner: auto

dataset:
  _target_: meta_exp.data.Tabular
  path: ???  # a CSV, TSV, JSON Lines, Parquet or Excel file
  target: null  # the column to predict, unless it is called target, label, class or y
  group: null  # the column that says which task a row belongs to. Without one, a task is a draw of classes.
  time: null  # the column that orders each group's rows, or none. By default it is the column of dates.
  features: null  # all the other columns, except those that only name the rows
  ignore: null
  categorical: null  # columns of numbers that are really categories
  series: null  # whether a row is a series. By default the data decides.
  split: null
  val_classes: null  # 16% of the classes or groups
  test_classes: null  # 20%
  resplit: false
  exact_labels: false  # true accepts labels that look like lists, or like spellings of one another
  encoding: utf-8
  sheet: null  # of a workbook that has several

n_way: ${if_groups:null, 5}  # To classify within groups, set it to the number of classes.
steps: 1000
val_every: 100
validate_start: true
val_tasks: 400
