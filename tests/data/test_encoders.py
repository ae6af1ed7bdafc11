"""Encoders give their libraries' own features, compute them once, and load nothing but data."""

import json
import shutil
from pathlib import Path

import pytest
import tiny_models
import torch
import torch.nn.functional as F

from meta_exp.base.errors import UsageError
from meta_exp.data.encoders.encoder import Encoder, tokenise

pytestmark = pytest.mark.slow

TEXTS = ["a long sentence that comes first", "", "hi", "café 42"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_models.save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return tiny_models.save_image_model(tmp_path_factory.mktemp("resnet"))


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("save", [tiny_models.save_bert, tiny_models.save_gpt2])
def test_a_text_gets_the_mean_of_its_own_tokens(save, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    name = save(tmp_path)
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    alone = [model(tokenizer(text, return_tensors="pt").input_ids).last_hidden_state.mean(dim=1) for text in TEXTS]
    torch.testing.assert_close(Encoder(name, "text")(TEXTS * 10), F.normalize(torch.cat(alone * 10)))


def test_a_sentence_transformer_keeps_its_own_pooling_and_runs_no_code(bert, tmp_path):
    from sentence_transformers import SentenceTransformer

    name = tiny_models.save_sentence_transformer(tmp_path / "model", bert)
    expected = SentenceTransformer(name).encode(TEXTS, convert_to_tensor=True, normalize_embeddings=True)
    torch.testing.assert_close(Encoder(name, "text")(TEXTS), expected)
    assert not torch.allclose(Encoder(bert, "text")(TEXTS), expected, atol=0.01)

    Path(name, "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    first, pooling = json.loads(Path(name, "modules.json").read_text())
    Path(name, "modules.json").write_text(json.dumps([first, pooling | {"type": "mine.Pooling"}]))
    with pytest.raises(UsageError, match="code of its own"):
        Encoder(name, "text")(TEXTS)
    assert not (tmp_path / "ran").exists()


def test_images_get_timms_features_whether_grey_or_bytes(resnet):
    import timm

    model = timm.create_model(f"local-dir:{resnet}", pretrained=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    grey = torch.randint(256, (2, 1, 224, 224), dtype=torch.uint8)
    expected = F.normalize(model.forward_head(model.forward_features((grey / 255 - mean) / std), pre_logits=True))
    encoder = Encoder(resnet, "images")
    for features in (encoder(grey), encoder(grey.expand(-1, 3, -1, -1) / 255), encoder.network()(grey / 255)):
        torch.testing.assert_close(features, expected)
    with pytest.raises(UsageError, match="floats from 0 to 1"):
        encoder(grey.float())


def test_a_classifier_without_a_pooler_gives_its_class_token_at_its_own_size(tmp_path):
    from transformers import ViTForImageClassification

    name, images = tiny_models.save_vit(tmp_path), torch.rand(3, 3, 32, 32)
    expected = ViTForImageClassification.from_pretrained(name).vit(2 * images - 1).last_hidden_state[:, 0]
    torch.testing.assert_close(Encoder(name, "images")(images), F.normalize(expected))


def test_features_are_cached_by_data_and_weights(resnet, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("META_EXP_CACHE", str(tmp_path / "cache"))
    images, encoder = torch.rand(2, 3, 8, 8), Encoder(resnet, "images")
    features = encoder.cached(images)
    (file,) = (tmp_path / "cache").rglob("*.npz")

    moved = Encoder(str(shutil.copytree(resnet, tmp_path / "moved")), "images", weights=encoder.weights)
    assert torch.equal(moved.cached(images), features)
    assert "_model" not in vars(moved)
    torch.testing.assert_close(encoder.cached(images.flip(0)), features.flip(0))

    tiny_models.save_image_model(moved.name, seed=1)
    assert not torch.allclose(Encoder(moved.name, "images").cached(images), features)
    with pytest.raises(UsageError, match="has changed since"):
        Encoder(moved.name, "images", weights=encoder.weights)

    file.write_bytes(file.read_bytes()[:-50])
    assert torch.equal(encoder.cached(images), features)
    assert "is damaged" in caplog.text


def test_tokens_have_one_length_that_holds_nearly_all_texts(bert, monkeypatch):
    assert tokenise(bert, ["ab"] * 99 + ["a" * 30])["input_ids"].shape == (100, 32)
    monkeypatch.setattr("meta_exp.data.encoders.encoder.NEVER_CUT", 0)
    tokens = tokenise(bert, ["ab"] * 98 + ["abc", "a" * 30])
    assert tokens["attention_mask"].sum(dim=1).tolist() == [4] * 98 + [5, 5]
    assert tokens["input_ids"][0].tolist() == [2, 5, 42, 3, 0]
    assert tokenise(bert, ["a " * 100])["input_ids"].shape == (1, 64)
    assert tokenise(bert, ["a"], length=9)["input_ids"].shape == (1, 9)
    with pytest.raises(UsageError, match="from 3 to 64 tokens"):
        tokenise(bert, ["a"], length=65)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "pickles"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "can't be loaded"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "is a PEFT adapter"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=2), "lacks 16 of its weights"),
        (
            lambda folder: edit_json(folder / "config.json", model_type="mine", auto_map={"AutoConfig": "mine.Config"}),
            "code of its own",
        ),
    ],
)
def test_a_model_that_is_not_plain_and_whole_is_refused(bert, tmp_path, spoil, expected):
    spoil(folder := shutil.copytree(bert, tmp_path / "model"))
    with pytest.raises(UsageError, match=expected):
        Encoder(str(folder), "text")(TEXTS)


def test_a_model_of_the_other_kind_or_a_missing_folder_is_named(bert, resnet, tmp_path):
    for name, kind, expected in [
        (bert, "images", "can't read images"),
        (resnet, "text", "can't read text"),
        (str(tmp_path / "missing"), "text", "neither a folder nor"),
    ]:
        with pytest.raises(UsageError, match=expected):
            Encoder(name, kind)
