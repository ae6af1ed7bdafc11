"""Tiny pretrained models with random weights. Each function saves one into `folder`, and returns it as a name.

Importing transformers takes seconds, so share one folder through a fixture, and mark the tests that use it as slow.
"""

import string
from contextlib import contextmanager

import torch

FEATURES = 16
SIZES = {"hidden_size": FEATURES, "intermediate_size": FEATURES, "num_hidden_layers": 1, "num_attention_heads": 2}


@contextmanager
def _seeded(seed):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _tokenizer(words, pad_token="[PAD]"):
    from transformers import BertTokenizer

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters), *words]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    return BertTokenizer(vocab=vocabulary, model_max_length=64, pad_token=pad_token)


def save_bert(folder, seed=0, words=()):
    """It reads up to 64 tokens. Each of `words` is one token, and other words are spelt out."""
    from transformers import BertConfig, BertModel

    tokenizer = _tokenizer(words)
    config = BertConfig(vocab_size=len(tokenizer), max_position_embeddings=64, initializer_range=0.2, **SIZES)
    with _seeded(seed):
        BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_sentence_transformer(folder, bert):
    """The model in the folder `bert`, pooled by its first token."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    model = SentenceTransformer(modules=[Transformer(bert), Pooling(FEATURES, "cls")])
    model.save(str(folder), create_model_card=False)
    return str(folder)


def save_gpt2(folder, seed=0, words=()):
    """Like the real one, it has no padding token."""
    from transformers import GPT2Config, GPT2Model

    tokenizer = _tokenizer(words, pad_token=None)
    sizes = {"n_embd": FEATURES, "n_layer": 1, "n_head": 2, "n_positions": 64}
    config = GPT2Config(vocab_size=len(tokenizer), bos_token_id=2, eos_token_id=3, initializer_range=0.2, **sizes)
    with _seeded(seed):
        GPT2Model(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_image_model(folder, seed=0):
    """A convolutional network of timm. It is the quickest, as it needs no transformers."""
    import timm
    from timm.models._hub import save_for_hf

    sizes = {"channels": [8, 8, 8, FEATURES], "stem_width": 8}
    with _seeded(seed):
        model = timm.create_model("test_resnet", num_classes=3, **sizes)
    save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    return str(folder)


def save_vit(folder, seed=0):
    """A classifier of transformers that takes only 32 pixels. Like Google's, it is saved without a pooler."""
    from transformers import ViTConfig, ViTForImageClassification

    with _seeded(seed):
        model = ViTForImageClassification(ViTConfig(image_size=32, patch_size=8, initializer_range=0.2, **SIZES))
    return save_with_processor(model, folder)


def save_with_processor(model, folder):
    """Any model of transformers, with a processor that maps pixels to [-1, 1]."""
    from transformers import ViTImageProcessor

    model.save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return str(folder)
