"""Encoders give their libraries' own features, compute them once, and load nothing but data."""

import json
import shutil
from pathlib import Path

import pytest
import tiny_models
import torch
import torch.nn.functional as F

from meta_exp.base import findings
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


def test_tokens_are_cut_only_on_request_and_never_silently(bert):
    with findings.collecting() as found:
        tokens = tokenise(bert, ["ab"] * 199 + ["a" * 30])
        assert tokens["attention_mask"].sum(dim=1).tolist() == [4] * 199 + [32]
        assert tokens["input_ids"][0, :5].tolist() == [2, 5, 42, 3, 0]
        assert (tokenise(bert, ["a " * 100, "b"])["input_ids"] == 5).sum(dim=1).tolist() == [100, 0]
        assert tokenise(bert, ["a"], length=9)["input_ids"].shape == (1, 9)
        assert not found
        assert tokenise(bert, ["a " * 100, "b"], length=9)["input_ids"].shape == (2, 9)
    assert "1 of the texts are longer than 9 tokens" in found[0].message
    with pytest.raises(UsageError, match="from 3 to 62 tokens"):
        tokenise(bert, ["a"], length=65)


@pytest.mark.parametrize("pooled", [False, True], ids=["transformers", "sentence-transformers"])
def test_a_long_text_is_the_mean_of_its_pieces_but_an_older_checkpoint_keeps_its_cut(bert, tmp_path, pooled):
    from sentence_transformers import SentenceTransformer

    name = tiny_models.save_sentence_transformer(tmp_path, bert) if pooled else bert
    library = SentenceTransformer(name)  # It takes the mean over tokens where a model states no pooling.
    banner, ends = "a " * 60, ["b c d", "x y z"]
    first, *lasts = library.encode([banner, *ends], convert_to_tensor=True)
    texts, encoder = [banner + end for end in ends], Encoder(name, "text")
    torch.testing.assert_close(encoder(texts), F.normalize(62 * first + 5 * torch.stack(lasts)))
    assert not torch.allclose(*encoder(["9" * 70 + end for end in ends]))  # A piece may end inside a word.
    with findings.collecting() as found:
        older = Encoder(name, "text", weights=encoder.digest).cached(texts)
    torch.testing.assert_close(older, library.encode(texts, convert_to_tensor=True, normalize_embeddings=True))
    assert "2 of the texts are longer than 64 tokens" in found[0].message


def test_a_script_that_becomes_unknown_tokens_is_refused_and_a_few_such_texts_are_a_finding(bert):
    thai, encoder = "สุนัขของฉันเห่า ok 42", Encoder(bert, "text")
    for read in (encoder, encoder.cached, lambda texts: tokenise(bert, texts)):
        with pytest.raises(UsageError, match=r"can't read 1 of 5 texts.*Use .*multilingual"):
            read([*TEXTS, thai])
    for _ in ("computed", "cached"):
        with findings.collecting() as found:
            encoder.cached(["great 👍👍👍", "the word สุนัข means a dog"] * 10 + [thai])
        assert ["can't read 1 of 21 texts" in finding.message for finding in found] == [True]


def test_texts_that_differ_only_in_unknown_tokens_are_unreadable(bert):
    encoder = Encoder(bert, "text")
    for texts in (["😀😍", "😡"], ["a ticket from the website: บัตร", "a ticket from the website: วัน"]):
        with pytest.raises(UsageError, match="can't read 2 of 2"):
            encoder(texts)
    assert len(encoder(["great 👍", "Great  👍", "bad 👎"])) == 3


@pytest.mark.parametrize(("folder", "card"), [("e5-base-v2", ""), ("mine", "model-index:\n- name: e5-small-v2\n")])
def test_e5_keeps_its_prompt_in_a_folder(bert, tmp_path, folder, card):
    (shutil.copytree(bert, tmp_path / folder) / "README.md").write_text(card)
    expected = Encoder(bert, "text")(["query: a dog"])
    torch.testing.assert_close(Encoder(str(tmp_path / folder), "text")(["a dog"]), expected)


def test_a_models_prompt_is_used_but_not_by_an_older_checkpoint(bert, tmp_path):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(bert, prompts={"query": "query ", "document": "passage "})
    library.save(name := str(tmp_path), create_model_card=False)
    options, encoder = {"convert_to_tensor": True, "normalize_embeddings": True}, Encoder(name, "text")
    torch.testing.assert_close(encoder(TEXTS), library.encode_query(TEXTS, **options))
    torch.testing.assert_close(Encoder(name, "text", weights=encoder.digest)(TEXTS), library.encode(TEXTS, **options))


@pytest.mark.parametrize("folder", ["", "0_StaticEmbedding"])
def test_static_embeddings_give_the_librarys_features(bert, tmp_path, folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from transformers import AutoTokenizer

    static = StaticEmbedding(AutoTokenizer.from_pretrained(bert), embedding_dim=4)
    static.save_in_root = not folder
    SentenceTransformer(modules=[static]).save(name := str(tmp_path), create_model_card=False)
    assert (tmp_path / folder / "model.safetensors").exists()
    expected = SentenceTransformer(name).encode(TEXTS, convert_to_tensor=True, normalize_embeddings=True)
    torch.testing.assert_close(Encoder(name, "text")(TEXTS), expected)
    with pytest.raises(UsageError, match="can't read 1 of 1"):
        Encoder(name, "text")(["สุนัข"])


def test_a_model_that_counts_positions_from_two_reads_a_long_text(bert, tmp_path):
    from transformers import RobertaConfig, RobertaModel

    shutil.copytree(bert, folder := tmp_path / "model")
    model = RobertaModel(RobertaConfig(vocab_size=80, max_position_embeddings=34, **tiny_models.SIZES)).eval()
    model.save_pretrained(folder)
    expected = model(torch.tensor([[2, *[7] * 30, 3]])).last_hidden_state.mean(dim=1)
    torch.testing.assert_close(Encoder(str(folder), "text")(["c " * 60]), F.normalize(expected))


def test_clip_gives_its_projections_and_an_older_checkpoint_keeps_what_it_had(bert, tmp_path):
    from transformers import AutoTokenizer, CLIPConfig, CLIPModel

    text = {"vocab_size": 80, "max_position_embeddings": 64, "bos_token_id": 2, "eos_token_id": 3, **tiny_models.SIZES}
    vision = {"image_size": 32, "patch_size": 8, **tiny_models.SIZES}
    clip = CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=6)).eval()
    name, images = tiny_models.save_with_processor(clip, tmp_path), torch.rand(3, 3, 32, 32)
    (tokenizer := AutoTokenizer.from_pretrained(bert)).save_pretrained(name)
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=False)
    expected, encoder = clip(pixel_values=2 * images - 1, **tokens), Encoder(name, "images")
    torch.testing.assert_close(encoder(images), expected.image_embeds)
    torch.testing.assert_close(Encoder(name, "text")(TEXTS), expected.text_embeds)
    older = Encoder(name, "images", weights=encoder.digest)(images)
    torch.testing.assert_close(older, F.normalize(clip.vision_model(2 * images - 1).pooler_output))


def test_a_masked_autoencoder_sees_whole_images_and_an_older_checkpoint_is_refused(tmp_path):
    from transformers import ViTMAEConfig, ViTMAEModel

    model = ViTMAEModel(ViTMAEConfig(image_size=32, patch_size=8, initializer_range=0.2, **tiny_models.SIZES))
    name, images = tiny_models.save_with_processor(model, tmp_path), torch.rand(3, 3, 32, 32)
    expected = ViTMAEModel.from_pretrained(name, mask_ratio=0.0)(2 * images - 1).last_hidden_state[:, 0]
    encoder, state = Encoder(name, "images"), torch.get_rng_state()
    torch.testing.assert_close(encoder(images), F.normalize(expected))
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(UsageError, match="trained on random features"):
        Encoder(name, "images", weights=encoder.digest)(images)


def test_a_map_of_features_is_pooled_over_its_positions(tmp_path):
    from transformers import SegformerConfig, SegformerModel

    model = SegformerModel(SegformerConfig(depths=[1] * 4, hidden_sizes=[4] * 4, num_attention_heads=[1] * 4)).eval()
    name, images = tiny_models.save_with_processor(model, tmp_path), torch.rand(2, 3, 224, 224)
    maps, encoder = model(2 * images - 1).last_hidden_state, Encoder(name, "images")
    torch.testing.assert_close(encoder(images), F.normalize(maps.mean(dim=(2, 3))))
    older = Encoder(name, "images", weights=encoder.digest)(images)
    torch.testing.assert_close(older, F.normalize(maps[:, 0].flatten(1)))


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
