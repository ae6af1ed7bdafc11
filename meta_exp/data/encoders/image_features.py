"""The features of images, from a model of timm or transformers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.data.encoders import hub

SIDE = 224
Loaded = tuple[nn.Module, Sequence[float], Sequence[float], tuple[int, int]]  # a body, its mean, std and image size


class ImageFeatures(nn.Module):
    """Images `[n, 1 or 3, rows, columns]` in [0, 1] -> `[n, features]` of unit length."""

    def __init__(self, files: hub.ModelFiles) -> None:
        super().__init__()
        self.body, mean, std, self.size = (_timm_model if files.library == "timm" else _transformers_model)(files)
        self.mean = nn.Buffer(torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        # This is how Pillow resized the images that these models were trained on.
        images = F.interpolate(images, self.size, mode="bicubic", antialias=True).clamp(0, 1)
        return F.normalize(self.body((images.expand(-1, 3, -1, -1) - self.mean) / self.std).flatten(1), dim=-1)


class Pooled(nn.Module):
    """What a model of transformers pools. If it pools nothing, its class token, or else the mean over positions."""

    def __init__(self, model: Any, version: int) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model) if version == 1 else model
        self.has_class_token = version == 1 or any("cls_token" in name for name, _ in model.named_parameters())

    def forward(self, images: Tensor) -> Tensor:
        outputs = getattr(self.model, "get_image_features", self.model)(pixel_values=images)
        if (pooled := outputs.get("pooler_output")) is not None:
            return pooled
        states = outputs.last_hidden_state  # `[n, tokens, features]` or `[n, features, rows, columns]`
        return states[:, 0] if self.has_class_token else states.mean(dim=1 if states.dim() == 3 else (2, 3))


def _timm_model(files: hub.ModelFiles) -> Loaded:
    import timm

    body: Any = timm.create_model(f"local-dir:{files.folder}", pretrained=True)
    body.reset_classifier(0)
    trained_on = body.pretrained_cfg
    if not trained_on.get("fixed_input_size"):
        size = (SIDE, SIDE)
    elif hub.takes_any_size(body) and trained_on["input_size"][-1] > SIDE:
        body.set_input_size(size := (SIDE, SIDE))
    else:
        size = tuple(trained_on["input_size"][1:])
    return body, trained_on["mean"], trained_on["std"], size


def _transformers_model(files: hub.ModelFiles) -> Loaded:
    from transformers import AutoImageProcessor

    model = hub.load_transformer(files)
    vision = getattr(model, "vision_model", model)  # CLIP also has a model of text.
    if vision.config.is_encoder_decoder or vision.main_input_name != "pixel_values":
        raise UsageError(f"{files.name} gives no features of a whole image. Use one such as {hub.EXAMPLES['images']}.")
    if getattr(model.config, "mask_ratio", 0):  # A masked autoencoder hides patches in eval mode too.
        if files.version == 1:
            raise UsageError(
                f"The checkpoint was trained on random features, as {files.name} hid a part of each image. Train again."
            )
        model.config.mask_ratio = 0.0
    processor = AutoImageProcessor.from_pretrained(files.body, **hub.AS_DATA_ONLY)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0.0], [1.0])
    try:  # Nothing in a config says whether the model takes other sizes than its own.
        with torch.no_grad():
            vision(torch.zeros(1, 3, side := SIDE, SIDE))
    except (ValueError, RuntimeError):
        side = vision.config.image_size
    return Pooled(model, files.version), mean, std, (side, side) if isinstance(side, int) else tuple(side)
