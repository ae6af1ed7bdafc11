"""A quiet Trainer of Lightning's own, and tiny tasks for it."""

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint

from meta_exp import Shape
from meta_exp.data import Sinusoid
from meta_exp.training import EpisodeDataModule

SHAPE = Shape(None, 5, 5)


def trainer(**options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in options.get("callbacks", ()))
    return pl.Trainer(**quiet | {"enable_checkpointing": saves} | options)


def sinusoids(**options):
    return EpisodeDataModule(Sinusoid(), SHAPE, **{"meta_batch_size": 2, "val_tasks": 3, "test_tasks": 4} | options)
