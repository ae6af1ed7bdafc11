"""Writing an adapted model as an ONNX file, which is checked in onnxruntime before it is saved."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.files import write_output
from meta_exp.core.inputs import map_inputs
from meta_exp.core.stand_ins import copy_module
from meta_exp.inference.model import Model
from meta_exp.inference.predictor import Predictor

log = logging.getLogger(__name__)
MOST_BYTES = 2**31 - 2**24  # of one protocol buffer
CHECKED_TOKENS = 32  # of each text, as the file reads a text in one piece
TOLERANCE = 2e-3  # of a probability, or of a regression's largest output


class Deployed(nn.Module):
    """Takes the tensors of an input one by one, and gives calibrated scores and probabilities, or the target."""

    def __init__(self, network: nn.Module, keys: list[str] | None, predictor: Predictor) -> None:
        super().__init__()
        self.network, self.keys, self.classifies = network, keys, bool(predictor.classes)
        self.scale, self.shift = predictor.scale / predictor.task.temperature, predictor.shift
        self.log_mix = nn.Buffer(predictor.task.mix.log()) if self.classifies else None

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        x = dict(zip(self.keys, tensors, strict=True)) if self.keys else tensors[0]
        outputs = self.network(x) * self.scale + self.shift
        return (outputs, (outputs + self.log_mix).softmax(dim=1)) if self.classifies else (outputs,)


def require_onnx() -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UsageError(f"export needs an extra, as {missing[0]} is missing. In a clone, run: pip install '.[onnx]'")


def save_onnx(path: Path, source: Model, predictor: Predictor) -> None:
    """Write the model that is adapted to the whole support set, for any batch size. Its metadata are JSON."""
    metadata: dict[str, Any] = {"transductive": predictor.transductive} | (
        {"classes": predictor.classes} if predictor.classes else {}
    )
    x, network = predictor.task.support.x, source.network_of(predictor.task)
    if source.preprocessing:
        x = source.read(str(predictor.support.x[row]) for row in predictor.rows[:: 1 + len(predictor.rows) // 8])
        metadata["preprocessing"] = vars(source.preprocessing)
    else:
        metadata["reader"] = predictor.reader.stored()
    if keys := list(x) if isinstance(x, dict) else None:
        x = map_inputs(lambda tokens: tokens[:, :CHECKED_TOKENS], x)
    model = Deployed(copy_module(network).cpu(), keys, predictor).eval()
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > MOST_BYTES:
        raise UsageError("export: the model's weights pass the 2 GB that one ONNX file holds. Use a smaller model.")
    inputs = dict(map_inputs(Tensor.cpu, x if keys else {"input": x}))
    try:
        with _without_chatter():
            contents = _convert(model, inputs, metadata)
            _check(contents, model, inputs)
    except Exception as error:  # The exporter and the runtime each have errors of their own.
        if isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(f"export: ONNX can't express this model ({cause}). Try torch.export in Python.") from error
    with write_output(path) as file:
        file.write(contents)
    log.info("ONNX model: %s", path)


def _convert(model: Deployed, inputs: dict[str, Tensor], metadata: dict[str, Any]) -> bytes:
    any_length = {1: torch.export.Dim.AUTO} if model.keys else {}
    axes = {0: torch.export.Dim("batch")} | any_length
    program = torch.onnx.export(
        model,
        tuple(_first(tensor, 3) for tensor in inputs.values()),  # With one example, torch would fix the batch size.
        input_names=list(inputs),
        output_names=["scores", "probabilities"] if model.classifies else ["prediction"],
        dynamic_shapes=(tuple(axes for _ in inputs),),
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # These are stack traces, with the paths of the user's machine.
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    return proto.SerializeToString()


@torch.no_grad()
def _check(contents: bytes, model: Deployed, inputs: dict[str, Tensor]) -> None:
    """On batches of other sizes than the one that was exported."""
    import onnxruntime

    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    for size in (1, 8):
        batch = {name: _first(tensor, size) for name, tensor in inputs.items()}
        found = torch.from_numpy(session.run(None, {name: tensor.numpy() for name, tensor in batch.items()})[-1])
        expected = model(*batch.values())[-1]
        allowed = TOLERANCE * (1 if model.classifies else float(expected.abs().max()))
        if found.shape != expected.shape or not (found - expected).abs().max() <= allowed:
            raise UsageError(
                f"export: onnxruntime's answers to a batch of {size} differ from the model's, so no file was written. "
                "Try torch.export in Python."
            )


def _first(tensor: Tensor, n: int) -> Tensor:
    """The first `n` rows, repeated if there are fewer."""
    return tensor[torch.arange(n) % len(tensor)]


@contextmanager
def _without_chatter() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.ERROR))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
