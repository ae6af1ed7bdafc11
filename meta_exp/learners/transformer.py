"""A pretrained model of text that learns through low-rank adapters (LoRA: Hu et al., 2021)."""

import logging
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Positive
from meta_exp.data.encoders import hub
from meta_exp.data.encoders.tokens import Tokens, join_pieces

log = logging.getLogger(__name__)
TEXTS_AT_ONCE = 16  # On a CPU, smaller groups have less padding, but each call has its own cost.


class Transformer(nn.Module):
    """A frozen Hugging Face model with LoRA weights in each linear layer, and a `head` of zeros.

    It takes `{"input_ids": [n, length], "attention_mask": [n, length]}`, as `tokenise` makes them, and
    gives `[n, n_outputs]`. The LoRA weights start without effect, so its first features are the frozen encoder's.
    Its `state_dict` holds a digest in place of the frozen weights.

    Args:
        n_outputs: The number of classes.
        name: A name on the Hugging Face hub, or a folder.
        lora_rank: The rank of the change that each layer can learn.
        feature_norm: The length that features are scaled to, so that one inner rate suits every model.
        encoder_weights: The `Encoder.weights` of the model. A run supplies them, so that a checkpoint gets its commit.

    Examples:
        >>> name = "sentence-transformers/all-MiniLM-L6-v2"
        >>> Transformer(5, name)(tokenise(name, ["Where is my card?", "Close my account."])).shape
        torch.Size([2, 5])
    """

    def __init__(
        self,
        n_outputs: int,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        lora_rank: Count = 8,
        feature_norm: Positive | None = 4.0,
        encoder_weights: str | None = None,
    ) -> None:
        super().__init__()
        files = hub.ModelFiles.find(name, "text", encoder_weights)
        with hub.loading(name):
            from peft import LoraConfig, inject_adapter_in_model

            # The fused forms of attention have no second derivative.
            self.body = hub.text_body(hub.load_transformer(files, attn_implementation="eager"), files)
            if hasattr(self.body, "pooler"):
                self.body.pooler = None  # The features don't pass through it, so it needs no LoRA weights.
            width = self.body.config.hidden_size
            if lora_rank > width:
                raise UsageError(f"learner.lora_rank={lora_rank} is above the {width} features of {name}. Lower it.")
            lora = LoraConfig(r=lora_rank, lora_alpha=lora_rank, target_modules="all-linear")
            inject_adapter_in_model(lora, self.body)
        self.name, self.feature_norm, self.reads_first_token = name, feature_norm, _pools_by_first_token(files)
        self.piece_length = Tokens(files).limit
        self.frozen_digest = nn.Buffer(torch.tensor([*bytes.fromhex(files.digest)], dtype=torch.uint8))
        self.head = nn.Linear(width, n_outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_state_dict_post_hook(_leave_out_frozen_weights)
        self.register_load_state_dict_pre_hook(_put_in_frozen_weights)
        self.train()

    def forward(self, x: dict[str, Tensor]) -> Tensor:
        if not isinstance(x, dict) or not x.keys() >= {"input_ids", "attention_mask"}:
            raise UsageError("learner: a transformer takes input_ids and attention_mask, as tokenise gives them.")
        ids, mask = x["input_ids"], x["attention_mask"]
        features = self._pooled(ids, mask) if torch.compiler.is_exporting() else self._pooled_in_pieces(ids, mask)
        return self.head(self.feature_norm * F.normalize(features, dim=-1) if self.feature_norm else features)

    def _pooled_in_pieces(self, ids: Tensor, mask: Tensor) -> Tensor:
        if (n_pieces := ids.shape[1] // self.piece_length) < 2 or ids.shape[1] % self.piece_length:
            return self._pooled_by_length(ids, mask)
        n_texts, ids, mask = len(ids), ids.reshape(-1, self.piece_length), mask.reshape(-1, self.piece_length)
        rows = mask.any(dim=1).nonzero().flatten()
        features = self._pooled_by_length(ids[rows], mask[rows])
        return join_pieces(features, rows // n_pieces, mask[rows].sum(dim=1), n_texts)

    def _pooled_by_length(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Most of an episode is padding, so texts of like length are read together, and only up to their end."""
        lengths, order = (mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)).amax(dim=1).sort(stable=True)
        at_once = TEXTS_AT_ONCE if ids.is_cpu else len(ids)
        try:
            ends = [int(group[-1]) for group in lengths.split(at_once)]
        except RuntimeError as error:  # An engine that batches or records has no values to give.
            raise RuntimeError("the learner's shapes follow the lengths of the texts") from error
        groups = zip(order.split(at_once), ends, strict=True)
        parts = [self._pooled(ids[rows, :end], mask[rows, :end]) for rows, end in groups]
        return torch.cat(parts)[order.argsort()]

    def _pooled(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        return states[:, 0] if self.reads_first_token else hub.mean_over_tokens(states, mask)

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off, so that the inner loop is the same in training as in evaluation."""
        super().train(mode)
        self.body.eval()
        return self


def _pools_by_first_token(files: hub.ModelFiles) -> bool:
    """Sentence-transformers models say how they pool, in one of two forms. Any other model is mean-pooled."""
    modes, layers = ["mean"], []
    for module in files.read("modules.json"):
        if (kind := module["type"].rpartition(".")[2]) == "Pooling":
            pooling = files.read(f"{module['path']}/config.json")
            flags = [key.split("_")[2] for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on]
            modes = flags or [pooling.get("pooling_mode")]
        elif kind not in ("Transformer", "Normalize"):
            layers.append(kind)
    if layers or modes not in (["mean"], ["cls"]):
        log.warning(
            "learner=transformer pools only by the mean or the first token, and has no layer after that. So its first "
            "features differ from those of encoder=%s.",
            files.name,
        )
    return modes == ["cls"]


def _is_pretrained(name: str) -> bool:
    return ".lora_" not in f".{name}"


def _leave_out_frozen_weights(learner: Transformer, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    trained = {name for name, weight in learner.body.named_parameters() if weight.requires_grad}
    for name in filter(_is_pretrained, learner.body.state_dict().keys() - trained):
        del state[f"{prefix}body.{name}"]


def _put_in_frozen_weights(learner: Transformer, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if state.get(f"{prefix}frozen_digest", learner.frozen_digest).tolist() != learner.frozen_digest.tolist():
        raise hub.changed_weights(learner.name)
    for name, weight in learner.body.state_dict().items():
        if _is_pretrained(name):
            state.setdefault(f"{prefix}body.{name}", weight)
