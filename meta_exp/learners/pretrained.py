"""Pretrained networks from timm and torchvision, with their own input normalisation and a new head."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from annotated_types import Ge, Le
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Positive
from meta_exp.core.learner import select_weights
from meta_exp.data.encoders.hub import takes_any_size

Side = Annotated[int, Ge(8), Le(1024)]
SMALLEST_USUAL_SIDE = 96  # these networks shrink an image 32 times


class Backbone(nn.Module):
    """Takes images in [0, 1], grey or colour. `body` gives features, which a linear `head` of zeros reads.

    Images are resized to `resize`. Features are scaled to the length `feature_norm`, so that one inner rate suits
    every body. `freeze` names weights that never change, in the way of `adapt_layers`.
    """

    def __init__(
        self,
        body: nn.Module,
        head: nn.Linear,
        mean: Sequence[float],
        std: Sequence[float],
        resize: int | None,
        feature_norm: float | None,
        freeze: Sequence[str],
    ) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(std).view(-1, 1, 1))
        self.resize, self.feature_norm = resize, feature_norm
        self.body, self.head = body, head
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        for name in select_weights(self, freeze, "learner.freeze"):
            self.get_parameter(name).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        if self.resize:
            x = F.interpolate(x, (self.resize, self.resize), mode="bilinear")
        features = self.body((x - self.mean) / self.std)  # a grey channel broadcasts to three
        return self.head(self.feature_norm * F.normalize(features, dim=-1) if self.feature_norm else features)


class Timm(Backbone):
    """A model of timm with a new head of zeros. It takes grey or colour images in [0, 1], and normalises them itself.

    Args:
        input_shape: `(channels, rows, columns)`.
        n_outputs: The number of classes, or of targets.
        name: One of `timm.list_models()`, perhaps with the tag of its weights.
        pretrained: Whether to start from pretrained weights, which come from the Hugging Face hub.
        weights: A local file of weights, to use in place of the hub's.
        resize: The side that images are resized to. By default, images below 96 pixels are enlarged to 96, and a
            model of a fixed size gets that size.
        feature_norm: The length that features are scaled to, so that one inner rate suits every model.
        freeze: Names or globs of the weights that never change, written as for `adapt_layers`.
        download: Whether to fetch the pretrained weights. A checkpoint that is about to replace them passes False.

    Examples:
        >>> network = Timm((3, 32, 32), 5, name="resnet10t", pretrained=False, freeze=["body.conv1"])
        >>> network(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        name: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        weights: str | None = None,
        resize: Side | None = None,
        feature_norm: Positive | None = 4.0,
        freeze: Sequence[str] = (),
        download: bool = True,
    ) -> None:
        try:
            import timm
        except ImportError:
            raise UsageError("learner=timm needs an extra. In a clone, run: pip install '.[timm]'") from None
        # A name with a colon would make timm fetch a model's definition, also while a checkpoint loads.
        if ":" in name or not timm.is_model(name):
            raise _unknown_model(name, timm.list_models(), "timm.list_models()")
        if weights and not pretrained:
            raise UsageError("learner.weights has no effect with learner.pretrained=false. Leave one of them out.")
        if weights and download and not Path(weights).is_file():
            raise UsageError(f"learner.weights: {weights} isn't a file.")
        overlay = {"file": weights} if weights else None
        try:
            body: Any = timm.create_model(name, pretrained and download, pretrained_cfg_overlay=overlay, num_classes=0)
        except Exception as error:  # each source of weights has errors of its own
            raise _cannot_load(name, error, "Name a local file with learner.weights") from error
        trained_on = body.pretrained_cfg
        side, fixed = trained_on["input_size"][-1], trained_on.get("fixed_input_size")
        if fixed and resize not in (None, side) and takes_any_size(body):
            if resize % (patch := body.patch_embed.patch_size[0]):
                raise UsageError(f"learner.resize={resize} must be a multiple of {patch}, the size of a patch.")
            side = resize
            body.set_input_size((side, side))
        size = _input_size(input_shape, resize, side, fixed)
        head = nn.Linear(body.head_hidden_size, n_outputs)
        super().__init__(body, head, trained_on["mean"], trained_on["std"], size, feature_norm, freeze)


class Torchvision(Backbone):
    """A classifier of torchvision with a new head of zeros. It takes grey or colour images in [0, 1].

    Args:
        input_shape: `(channels, rows, columns)`.
        n_outputs: The number of classes, or of targets.
        name: One of `torchvision.models.list_models()`.
        pretrained: Whether to start from torchvision's default weights.
        resize: The side that images are resized to. By default, images below 96 pixels are enlarged to 96, and a
            model of a fixed size gets that size.
        feature_norm: The length that features are scaled to, so that one inner rate suits every model.
        freeze: Names or globs of the weights that never change, written as for `adapt_layers`.
        download: Whether to fetch the pretrained weights. A checkpoint that is about to replace them passes False.

    Examples:
        >>> Torchvision((3, 32, 32), 5, name="mobilenet_v3_small", pretrained=False)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        name: str = "resnet18",
        pretrained: bool = True,
        resize: Side | None = None,
        feature_norm: Positive | None = 4.0,
        freeze: Sequence[str] = (),
        download: bool = True,
    ) -> None:
        from torchvision import models

        if name not in models.list_models(models):
            raise _unknown_model(name, models.list_models(models), "torchvision.models.list_models()")
        if name.startswith(("googlenet", "inception", "squeezenet")):
            raise UsageError(f"learner.name={name} has no single linear head. Use another, or learner=timm.")
        weights = models.get_model_weights(name)["DEFAULT"]
        trained_on = weights.transforms()
        side = trained_on.crop_size[0]
        options = {"image_size": side} if name.startswith("vit") else {}  # or it would depend on `download`
        try:
            body = models.get_model(name, weights=weights if pretrained and download else None, **options)
        except (OSError, RuntimeError) as error:
            raise _cannot_load(name, error, f"Put {weights.url} into {torch.hub.get_dir()}/checkpoints") from error
        *_, (place, old_head) = (pair for pair in body.named_modules() if isinstance(pair[1], nn.Linear))
        body.set_submodule(place, nn.Identity())
        size = _input_size(input_shape, resize, side, fixed=name.startswith(("vit", "maxvit")))
        head = nn.Linear(old_head.in_features, n_outputs)
        super().__init__(body, head, trained_on.mean, trained_on.std, size, feature_norm, freeze)


def _input_size(input_shape: Sequence[int], resize: int | None, trained_size: int, fixed: bool) -> int | None:
    """The side to resize to, if any."""
    if len(input_shape) != 3 or input_shape[0] not in (1, 3):
        raise UsageError(f"learner: it takes grey or colour images, but inputs have shape {input_shape}.")
    if fixed and resize not in (None, trained_size):
        raise UsageError(f"learner.resize={resize}, but this model takes only {trained_size}. Leave the key out.")
    usual = SMALLEST_USUAL_SIDE if min(input_shape[1:]) < SMALLEST_USUAL_SIDE else None
    size = trained_size if fixed else resize or usual
    return None if tuple(input_shape[1:]) == (size, size) else size


def _unknown_model(name: str, names: list[str], listing: str) -> UsageError:
    guess = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name.partition(".")[0], names, 1))
    return UsageError(f"learner.name={name} isn't one of {listing}.{guess}")


def _cannot_load(name: str, error: Exception, advice: str) -> UsageError:
    cause = str(error).partition("\n")[0]
    return UsageError(f"The weights of {name} can't be loaded ({cause}). {advice}, or set learner.pretrained=false.")
