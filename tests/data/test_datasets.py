"""Hugging Face and torch data sets give the episodes that the same examples give from a folder or a table."""

import pickle
import shutil
import socket
import threading

import numpy as np
import polars
import pytest
import pytorch_lightning as pl
import tiny_models
import torch
from dataset_server import DatasetHub
from own_tables import write_table
from pictures import save
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from toys import TINY, read_results

from meta_exp.algorithms import ProtoNet
from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.config.compose import composer, resolve
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import drawn_tasks
from meta_exp.data import Folder, Text, from_dataset, from_hub, restore_reader
from meta_exp.learners import MLP
from meta_exp.training import EpisodeDataModule, MetaLearner

NAMES = [f"kind {letter}" for letter in "abcdefghijklmno"]
LABELS = np.arange(60) // 4
BRIEF = [*TINY, "algorithm=protonet", "learner.width=4", "n_query=2", "logger=none", "engine=loop"]
SHAPE = Shape(5, 1, 2)
TEXTS = [f"w{label} says {row}" for row, label in enumerate(LABELS)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for row, label in enumerate(LABELS):
        save(root / NAMES[label] / f"{row:02}.png", random.integers(256, size=(16, 16, 3), dtype=np.uint8))
    return root


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """The library, with a cache of its own, and unable to reach anything but loopback."""
    library, resolve = pytest.importorskip("datasets"), socket.getaddrinfo
    monkeypatch.setattr(library.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(library.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
    monkeypatch.setattr(library.config, "EXTRACTED_DATASETS_PATH", tmp_path / "extracted")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *rest, **keys: resolve(host, *rest, **keys) if host == "127.0.0.1" else pytest.fail(host),
    )
    return library


@pytest.fixture
def pictures(datasets, photos):
    cells = [{"bytes": file.read_bytes(), "path": None} for file in sorted(photos.rglob("*.png"))]
    features = datasets.Features(img=datasets.Image(), species=datasets.ClassLabel(names=NAMES))
    return datasets.Dataset.from_dict({"img": cells, "species": LABELS}, features)


def assert_same_episodes(source, expected):
    assert source.class_names() == expected.class_names()
    one, other = (drawn_tasks(each, "test", SHAPE, range(3)) for each in (source, expected))
    assert one.support.x.equal(other.support.x) and one.query.x.equal(other.query.x)


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.PILToTensor()])
def test_torchvisions_folder_gives_the_folders_episodes(photos, transform):
    source = from_dataset(ImageFolder(photos, transform))
    assert_same_episodes(pickle.loads(pickle.dumps(source)), Folder(str(photos)))


def test_a_label_file_may_have_bytes_that_are_no_pictures(photos, tmp_path):
    cells = {"path": [*map(str, sorted(photos.rglob("*.png")))], "label": np.repeat(NAMES, 4), "checksum": [b"1"] * 60}
    polars.DataFrame(cells).write_parquet(tmp_path / "labels.parquet")
    assert_same_episodes(Folder(str(tmp_path / "labels.parquet")), Folder(str(photos)))


def test_changed_pictures_are_decoded_again(photos):
    pairs = list(ImageFolder(photos))
    before = from_dataset(pairs).images.clone()
    assert from_dataset([(transforms.functional.invert(x), y) for x, y in pairs]).images.equal(255 - before)


def test_tensors_reach_the_learner_as_they_are_and_a_copy_counts_once(tmp_path):
    x = 100 * torch.randn(60, 20, 3, generator=torch.Generator().manual_seed(0))
    x[1] = x[0]
    with findings.collecting() as found:
        source = from_dataset(TensorDataset(x, torch.from_numpy(LABELS)))
    assert source.inputs.equal(x) and "TensorDataset[1] = TensorDataset[0]" in found[0].message
    np.savez(tmp_path / "new.npz", x=x[:3])
    assert restore_reader(source.reader.stored()).read(tmp_path / "new.npz", labelled=False).x.equal(x[:3])


def test_given_splits_are_kept_and_may_not_share_a_class(photos):
    whole = ImageFolder(photos)
    parts = {"train": Subset(whole, range(40)), "test": Subset(whole, range(40, 60))}
    assert from_dataset(parts).class_names()["test"] == NAMES[10:]
    parts["test"] = Subset(whole, range(38, 60))
    with pytest.raises(UsageError, match=r"share classes \(1\): kind j"):
        from_dataset(parts)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (iter([]), {}, "must have a length"),
        ([], {}, "but are none"),
        ([{"x": 1, "y": 2}], {}, r"list\[0\] must be a pair"),
        ([(torch.zeros(2), 0.5)], {}, "one name or whole number"),
        ([(torch.zeros(2), [1, 2])], {}, "one name or whole number"),
        ([(torch.zeros(2), 1), (torch.zeros(3), 2)], {}, "tensors of one shape"),
        ([(torch.full((2,), torch.nan), 1)], {}, "finite numbers"),
        ([(torch.zeros(2), 1)], {"image_size": 32}, "image_size has no use"),
        ([(torch.zeros(2), label) for label in ("a", "b", "a|b")], {}, "hold several"),
        ([(1e9 + torch.tensor([n]).double(), n) for n in range(9)], {}, "Subtract their mean"),
        ([(torch.tensor([n]), n) for n in range(9)], {"encoder": "a/b"}, "Leave encoder out"),
        ({"first": []}, {}, '"train", "val" and "test"'),
    ],
)
def test_a_data_set_that_cannot_give_tasks_is_refused(dataset, options, message):
    with pytest.raises(UsageError, match=message):
        from_dataset(dataset, **options)


def test_bfloat16_is_read_and_unlabelled_examples_are_left_out():
    x = torch.randn(60, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    with findings.collecting() as found:
        source = from_dataset(TensorDataset(x, torch.from_numpy(LABELS - 1)))
    assert source.inputs.equal(x[4:].float()) and found[0].message.startswith("4 examples are left out")


@pytest.mark.slow
def test_an_encoder_reads_the_pictures(photos, tmp_path):
    encoder = tiny_models.save_image_model(tmp_path / "model")
    source = from_dataset(ImageFolder(photos), encoder=encoder)
    assert_same_episodes(source, Folder(str(photos)).through_encoder(encoder, "cpu"))
    assert source.through_encoder(encoder, "cpu") is source  # A run asks for it again.


@pytest.mark.slow
def test_a_stream_and_a_column_of_numbers_are_refused_and_minus_one_is_no_class(datasets, pictures):
    with pytest.raises(UsageError, match="If it is a stream"):
        from_dataset(pictures.to_iterable_dataset())
    with pytest.raises(UsageError, match=r'"x" .* holds numbers.*dataset\.text'):
        from_dataset(datasets.Dataset.from_dict({"x": np.arange(60) / 7, "label": LABELS}))
    assert len(from_dataset(pictures.remove_columns("species").add_column("label", LABELS - 1)).images) == 56


def test_random_transforms_are_refused(photos):
    with pytest.raises(UsageError, match="changes each time"):
        from_dataset(ImageFolder(photos, transforms.RandomRotation(90)))


@pytest.mark.slow
def test_each_way_to_keep_pictures_gives_the_folders_episodes(datasets, pictures, photos, tmp_path):
    pictures.save_to_disk(tmp_path / "saved")
    pictures.to_parquet(parquet := tmp_path / "pets [1].parquet")
    archive = shutil.make_archive(tmp_path / "zipped", "zip", photos)
    paths = [f"zip://{file.relative_to(photos).as_posix()}::{archive}" for file in sorted(photos.rglob("*.png"))]
    zipped = datasets.Dataset.from_dict({"img": paths, "species": LABELS}, pictures.features)
    before = sorted((tmp_path / "saved").iterdir())
    sources = [from_hub(str(path)) for path in (tmp_path / "saved", parquet, photos)]
    for source in (*sources, from_dataset(pictures), from_dataset(zipped), Folder(str(parquet))):
        assert_same_episodes(source, Folder(str(photos)))
    assert sorted((tmp_path / "saved").iterdir()) == before

    reader, inputs = sources[0].reader, sources[0].images * (1 / 255)
    assert reader.inputs(reader.read(parquet, labelled=False).x).equal(inputs)


@pytest.mark.slow
def test_the_hubs_splits_are_kept_and_rows_without_a_class_are_left_out(datasets, pictures):
    hidden = pictures.select(range(2)).map(lambda _: {"species": -1})
    parts = {"train": pictures.select(range(20)), "validation": pictures.select(range(20, 40))}
    parts["test"] = datasets.concatenate_datasets([pictures.select(range(40, 60)), hidden])
    with findings.collecting() as found:
        source = from_dataset(datasets.DatasetDict(parts | {"extra": pictures.select([0])}))
    assert source.class_names() == {"train": NAMES[:5], "val": NAMES[5:10], "test": NAMES[10:]}
    assert [finding.message[:7] for finding in found] == ["2 rows ", "1 rows "]

    shared = pictures.train_test_split(0.5, seed=0)
    with pytest.raises(UsageError, match=r"share classes.*resplit=true"):
        from_dataset(shared)
    assert len(from_dataset(shared, resplit=True).images) == 60
    with pytest.raises(UsageError, match="has a transform"):
        from_dataset(pictures.with_transform(dict))
    with pytest.raises(UsageError, match=r"dataset\.label.*\"species\", \"age\""):
        from_dataset(pictures.add_column("age", [1] * 60))


@pytest.mark.slow
def test_texts_give_the_tables_episodes(datasets, tmp_path):
    encoder, names = tiny_models.save_bert(tmp_path / "bert"), [NAMES[label] for label in LABELS]
    expected = Text(write_table(tmp_path / "a.csv", {"text": TEXTS, "label": names}), encoder=encoder)
    data = datasets.Dataset.from_dict({"sentence": TEXTS, "intent": names, "words": [["a"]] * 60})
    data.class_encode_column("intent").save_to_disk(path := str(tmp_path / "saved"))
    assert_same_episodes(from_hub(path, encoder=encoder), expected)
    assert_same_episodes(from_dataset(list(zip(TEXTS, names, strict=True)), encoder=encoder), expected)
    for options, message in (
        ({}, r"no pictures.*dataset\.text"),
        ({"encoder": encoder, "channels": 1}, "channels has no use"),
        ({"encoder": encoder, "label": "words"}, "is a list"),
        ({"encoder": encoder, "image": "sentence"}, "column of pictures"),
    ):
        with pytest.raises(UsageError, match=message):
            from_hub(path, **options)


@pytest.fixture
def hub(datasets, tmp_path, monkeypatch):
    server = DatasetHub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    settings = {
        "huggingface_hub.constants.ENDPOINT": server.url,
        "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE": server.url
        + "/{repo_id}/resolve/{revision}/{filename}",
        "huggingface_hub.constants.HF_HUB_CACHE": str(tmp_path / "hub"),
        "huggingface_hub.constants.HF_HUB_OFFLINE": False,
        "huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY": True,
        "datasets.config.HF_ENDPOINT": server.url,
        "datasets.config.HF_HUB_OFFLINE": False,
        "datasets.config.USE_PARQUET_EXPORT": False,  # This is another server, which only adds descriptions.
    }
    for name, value in settings.items():
        monkeypatch.setattr(name, value)
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_a_data_set_is_fetched_by_name(hub, pictures, photos, tmp_path, meta_train):
    pictures.to_parquet(tmp_path / "train.parquet")
    hub.upload("zoo/pets", {"README.md": b"# Pets", "train.parquet": (tmp_path / "train.parquet").read_bytes()})
    assert_same_episodes(from_hub("zoo/pets"), Folder(str(photos)))
    with pytest.raises(UsageError, match=r"zoo/none can't be read: .*doesn't exist"):
        from_hub("zoo/none")

    assert meta_train("dataset=hub", "dataset.path=zoo/pets", *BRIEF, "hydra.run.dir=run") == 0
    assert meta_train("stage=test", "checkpoint=run", "hydra.run.dir=tested") == 0
    assert meta_train("dataset=folder", f"dataset.path={photos}", *BRIEF, "hydra.run.dir=folder") == 0
    assert read_results("run")["test"] == read_results("tested")["test"] == read_results("folder")["test"]


def test_a_column_of_texts_brings_the_encoder_and_its_learner():
    with composer() as configs:
        hub, table = (
            resolve(configs.compose([f"dataset={name}", "dataset.path=a/b", "dataset.text=x"]))
            for name in ("hub", "text")
        )
    keys = ("encoder", "learner", "algorithm", "meta_lr")
    assert [hub[key] for key in keys] == [table[key] for key in keys] and hub["dataset"]["path"] == "a/b"


@pytest.mark.slow
def test_a_torch_data_set_trains_from_the_command_line(photos, meta_train):
    source = ["dataset=custom", "dataset._target_=meta_exp.data.from_dataset"]
    source += ["+dataset.dataset._target_=torchvision.datasets.ImageFolder", f"+dataset.dataset.root={photos}"]
    assert meta_train(*source, *BRIEF, "hydra.run.dir=run") == 0
    assert read_results("run")["findings"] == []


@pytest.mark.slow
def test_a_torch_data_set_trains_under_a_users_trainer(tmp_path):
    x = torch.eye(15)[LABELS] + 0.01 * torch.randn(60, 15, generator=torch.Generator().manual_seed(0))
    data = EpisodeDataModule(from_dataset(TensorDataset(x, torch.from_numpy(LABELS))), SHAPE, val_tasks=4, test_tasks=4)
    module = MetaLearner(ProtoNet(MLP((15,), 5), n_outputs=5), engine="loop")
    trainer = pl.Trainer(max_steps=2, logger=False, enable_checkpointing=False, default_root_dir=tmp_path)
    trainer.fit(module, data)
    assert trainer.test(module, data)[0]["test/accuracy"] == 1
