# It needs the tensorboard extra. The files go in the run folder.
_target_: pytorch_lightning.loggers.TensorBoardLogger
name: tensorboard
default_hp_metric: false
