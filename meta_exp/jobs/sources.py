"""Opening a run's data: its `dataset` section, through its encoder, and in the light of the weights that it has."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.config.build import build_protocol, build_source
from meta_exp.config.keys import MIXTURE, Config
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.core.protocol import smallest_shape
from meta_exp.data.encoders.encoder import SIDE
from meta_exp.data.splits import Trained
from meta_exp.jobs.mixture import FITTING_KEYS, open_mixture
from meta_exp.jobs.seen import Recognised, keep_out_of_test, report_doubts
from meta_exp.runs.checkpoint import Ancestor, Checkpoint
from meta_exp.runs.folder import RunFolder

# These keys decided how the checkpoint's data was read and divided. A test reuses that, so it can't change them.
READING_KEYS = (*FITTING_KEYS, "val_classes", "test_classes")


@dataclass(frozen=True)
class Weights:
    """The checkpoint that a run starts from, resumes or tests, and the other runs that have shaped it."""

    checkpoint: Checkpoint
    use: Literal["start", "resume", "test"]
    ancestors: list[Ancestor]
    other_members: tuple[Checkpoint, ...] = ()  # of an ensemble


def find_weights(config: Config, folder: RunFolder | None = None) -> Weights | None:
    """A run that has a checkpoint of its own in `folder` no longer needs the one that it started from."""
    if config["ensemble"] != 1 + len(others := config["provenance"].get("other_members", [])):
        raise UsageError(
            "ensemble is for a sweep of tests, as in: meta-train -m stage=test checkpoint=RUN_A,RUN_B ensemble=2"
        )
    if path := config["checkpoint"]:
        checkpoint = Checkpoint.load(Path(path))
        members = {other: _load_member(other, digest, checkpoint) for other, digest in others}
        ancestors = [each for place, one in ({path: checkpoint} | members).items() for each in one.history(place)]
        return Weights(checkpoint, "test", ancestors, tuple(members.values()))
    for own in (folder.last_checkpoint, folder.best_checkpoint) if folder else ():
        if own.exists():
            checkpoint = Checkpoint.load(own)
            return Weights(checkpoint, "resume", checkpoint.ancestors)
    if path := config["init_from"]:
        checkpoint = Checkpoint.load(Path(path), "init_from")
        return Weights(checkpoint, "start", checkpoint.history(path))
    return None


def _load_member(path: str, digest: str, first: Checkpoint) -> Checkpoint:
    member = Checkpoint.load(Path(path))
    if member.digest != digest:
        raise UsageError(f"ensemble: {path} has been trained again since this test was planned. Run the sweep again.")
    if len({(each.description.digest, str(each.description.splits)) for each in (first, member)}) > 1:
        raise UsageError(f"ensemble: {path} was trained on other data, or another split of it, than the first member.")
    return member


def open_source(config: Config, device: torch.device | str = "cpu", weights: Weights | None = None) -> TaskSource:
    """The source, whose test split has nothing that the weights have seen."""
    shape, protocol = Shape(config["n_way"], config["k_shot"], config["n_query"]), build_protocol(config)
    if config["dataset"]["_target_"] == MIXTURE:
        behind = (weights.ancestors, weights.checkpoint) if weights else ([], None)
        smallest = protocol.smallest(shape) if protocol else shape
        return open_mixture(config, lambda part, trained: _open(part, device, trained), smallest, *behind)
    if weights is None:
        return _open(config, device, None)
    trained = Trained(weights.checkpoint.description, weights.use)
    if weights.use == "test" and trained.reader and "preprocessing" not in trained.reader:
        _refuse_other_reading(config, weights.checkpoint.config)
    source, keeps_seen = _open(config, device, trained), config["seen"] == "keep"
    if not weights.ancestors:
        return source
    recognised, first = Recognised.in_source(source, weights.ancestors), source.class_names()
    if source.data_digest and _is_misled(source, trained, recognised, keeps_seen):
        source = _open(config, device, replace(trained, data=replace(trained.data, splits=recognised.splits)))
        moved = {*first["test"]} & recognised.seen.keys() - {*source.class_names()["test"]}
        if moved and weights.use == "test":
            message = f"The test leaves out what the weights have seen, such as {name_some(sorted(moved), 5)}."
            findings.report(findings.Kind.LEFT_OUT, message)
    if not keeps_seen and (ambiguous := _held_back_by_number(source, trained, recognised)):
        findings.report(
            findings.Kind.LEFT_OUT,
            f"It is ambiguous whether the weights have seen {len(ambiguous):,} classes or groups, as only their "
            f"numbers coincide with seen ones ({name_some(ambiguous, 5)}). They aren't tested. If they are other "
            "ones, add seen=keep.",
        )
    keep_out_of_test(source, weights.ancestors, recognised, smallest_shape(source, shape, protocol), keeps_seen)
    report_doubts(source, config["dataset"], weights.ancestors, recognised)
    return source


def _open(config: Config, device: torch.device | str, trained: Trained | None) -> TaskSource:
    encoder = config["encoder"]
    offered = {"encoder": encoder, "device": device, "has_classes": config["n_way"] is not None, "trained": trained}
    source = build_source(config, **offered, **({"usual_size": SIDE} if encoder else {}))
    return source.through_encoder(encoder, device) if encoder else source


def _is_misled(source: TaskSource, trained: Trained, recognised: Recognised, keeps_seen: bool) -> bool:
    """The source has followed the checkpoint's splits by name. Should it follow the recognised ones instead?"""
    if keeps_seen:
        return bool(_held_back_by_number(source, trained, recognised))
    splits = source.class_names()
    has_unseen = any(name not in recognised.seen for name in (*splits["train"], *splits["val"]))
    return has_unseen and any(name in recognised.seen for name in splits["test"]) and trained.use != "resume"


def _held_back_by_number(source: TaskSource, trained: Trained, recognised: Recognised) -> list[str]:
    """The classes that a test lacks only because their numbers made it take the data for the checkpoint's own."""
    splits, data = source.class_names(), trained.data
    is_taken_for_own = trained.use == "test" and data.contents and splits["train"] == data.splits["train"]
    return [name for name in (*splits["train"], *splits["val"]) if is_taken_for_own and name in recognised.ambiguous]


def _refuse_other_reading(config: Config, trained: Config) -> None:
    if config["dataset"]["_target_"] != trained["dataset"]["_target_"]:
        raise UsageError(
            f"The checkpoint reads only dataset={trained['choices']['dataset']}. Name another dataset.path."
        )
    now, before = config["dataset"], trained["dataset"]
    changed = [key for key in READING_KEYS if now.get(key) != before.get(key)]
    if changed := changed + ["group"] * (bool(now.get("group")) != bool(before.get("group"))):
        raise UsageError(
            f"dataset.{changed[0]}: a test reads its data as the checkpoint's was read. Leave the key out."
        )
