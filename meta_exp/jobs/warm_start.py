"""Starting from weights that another run has trained, as `init_from` does whatever that run's algorithm was."""

import logging
from contextlib import suppress

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.core.description import Description
from meta_exp.core.head import find_head
from meta_exp.core.learner import Learner
from meta_exp.runs.checkpoint import Checkpoint

log = logging.getLogger(__name__)
LEARNER = "learner.module."


def copy_weights(checkpoint: Checkpoint, learner: Learner) -> None:
    """The bodies must match. The head is copied only if the checkpoint has one of the same size."""
    own, head = learner.module.state_dict(), None
    stored = {name.removeprefix(LEARNER): x for name, x in checkpoint.state_dict.items() if name.startswith(LEARNER)}
    with suppress(UsageError):  # A network needn't end in a linear layer.
        head = find_head(learner)[0]
    of_head = {f"{head}{kind}": f"head.{kind}" for kind in ("weight", "bias") if f"{head}{kind}" in own}
    for name, apart in of_head.items():  # ANIL keeps its head beside the learner.
        if name not in stored and apart in checkpoint.state_dict:
            stored[name] = checkpoint.state_dict[apart]

    misfits = [
        name for name in own | stored if name not in own or name not in stored or own[name].shape != stored[name].shape
    ]
    if in_body := [name for name in misfits if name not in of_head]:
        raise UsageError(
            f"init_from: that run's learner differs from this one in {name_some(in_body, 4)}. Give this run the same "
            f"learner keys. That run has learner={checkpoint.config['choices']['learner']}."
        )
    if misfits:
        log.info("init_from: that run has no head of this size, so the head starts anew.")
        stored |= {name: own[name] for name in of_head}
    learner.load_state_dict({f"module.{name}": weight for name, weight in stored.items()})


def refuse_other_inputs(trained: Description, own: Description) -> None:
    """Weights fit any input of the same size, but mean nothing for another encoder's features or for other columns."""
    before, now = _meaning(trained), _meaning(own)
    if before != now:
        lost, new = (name_some(sorted(a - b), 5) or "none" for a, b in (({*before}, {*now}), ({*now}, {*before})))
        found = "Their order differs." if {*before} == {*now} else f"Only it had: {lost}. Only this run has: {new}."
        raise UsageError(
            "init_from: that run read another encoder, or other columns or categories, so its weights mean nothing "
            f"for these inputs. {found} Make the inputs alike, or leave init_from out."
        )


def _meaning(data: Description) -> list[str]:
    """What each input stands for. Pixels, tokens and the points of a series are the same in any data."""
    reader = data.reader or {}
    numbers = [] if reader.get("is_series") else list(reader.get("numbers", ()))
    categories = [f"{name}={value}" for name, values in reader.get("categories", {}).items() for value in values]
    encoder = [f"the encoder {reader['weights']}"] if reader.get("encoder") else []
    return [*encoder, *numbers, *categories]
