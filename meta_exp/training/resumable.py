"""What a module adds to Lightning's checkpoints, so that it is loaded and resumed as it was trained."""

import logging
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.loggers import Logger

from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.arguments import arguments_of
from meta_exp.training.optimizers import ScheduledRate

log = logging.getLogger(__name__)


class WatchingLogger(Logger):
    """A logger sees neither weights nor whole evaluations, so this one has a callback, which the module installs."""

    callback: Callback


class ResumableModule(LightningModule):
    algorithm: Algorithm
    is_final = False  # If so, a validation only scores the method, which no longer surveys or tunes anything.
    _other_arguments = ""  # how the checkpoint that is being loaded differs from this algorithm
    _was_trained: Mapping[str, bool] = MappingProxyType({})  # for each weight, in that checkpoint

    def configure_callbacks(self) -> list[Callback]:
        own = [logger.callback for logger in self.loggers if isinstance(logger, WatchingLogger)]
        return [each for each in own if each not in self.trainer.callbacks]  # type: ignore[attr-defined]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["algorithm_arguments"] = arguments_of(self.algorithm)
        checkpoint["requires_grad"] = {name: weight.requires_grad for name, weight in self.named_parameters()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._was_trained = checkpoint.get("requires_grad", {})
        stored, given = checkpoint.get("algorithm_arguments", {}), arguments_of(self.algorithm)
        if not stored:
            log.warning("The checkpoint doesn't record its algorithm's arguments. Check that you passed the same ones.")
        changed = [name for name in stored if given.get(name, stored[name]) != stored[name]]
        changed = [name for name in changed if "." not in name] or changed  # The method's own decide its rule's.
        self._other_arguments = "; ".join(f"{name}={stored[name]}, and this one has {given[name]}" for name in changed)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Lightning calls this after `on_load_checkpoint`, and only here says whether the loading is strict."""
        difference, self._other_arguments = self._other_arguments, ""
        if difference and strict:
            raise UsageError(
                f"The checkpoint's algorithm has {difference}. Build it as it was trained. To change it on purpose, "
                "pass strict=False to load_from_checkpoint, or set the module's strict_loading to False."
            )
        if difference:
            log.warning("The checkpoint's algorithm has %s.", difference)
        return super().load_state_dict(state_dict, strict, assign)

    def on_train_start(self) -> None:
        """Restore what Lightning's own resume gets wrong."""
        if self.trainer.ckpt_path:  # A fine-tuning callback has just frozen again what it had since unfrozen.
            for name, weight in self.named_parameters():
                weight.requires_grad_(self._was_trained.get(name, weight.requires_grad))
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ScheduledRate):  # The stored rate may follow another length of training.
                config.scheduler.move_to(self.global_step)
