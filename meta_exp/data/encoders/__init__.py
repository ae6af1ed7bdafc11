"""Frozen pretrained models, which turn texts or images into features."""

from meta_exp.data.encoders.encoder import Encoder, tokenise

__all__ = ["Encoder", "tokenise"]
