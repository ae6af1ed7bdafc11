"""Models from the hub: whole, under a short name, and at the commit that a checkpoint was trained with."""

import shutil
import threading
from pathlib import Path

import pytest
import tiny_models
import torch
from hub_server import Hub
from toys import read_results

import meta_exp
from meta_exp import UsageError
from meta_exp.data.encoders import Encoder

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return tiny_models.save_sentence_transformer(folder / "pooled", tiny_models.save_bert(folder / "bert"))


@pytest.mark.parametrize("keeps_list_of_files", [True, False], ids=["new client", "old client"])
def test_an_interrupted_download_is_completed_and_then_needs_no_hub(hub, model, tmp_path, keeps_list_of_files):
    hub.upload("me/model", model)
    hub.withheld.add("modules.json")  # Without this file the rest is a whole model, which pools otherwise.
    with pytest.raises(UsageError, match="me/model"):
        Encoder("me/model", "text")
    if not keeps_list_of_files:
        shutil.rmtree(tmp_path / "hub/models--me--model/trees", ignore_errors=True)
    hub.withheld.clear()
    assert Encoder("me/model", "text").digest == Encoder(model, "text").digest
    requests = hub.requests
    assert Encoder("me/model", "text").digest == Encoder(model, "text").digest
    assert hub.requests == requests


def test_a_short_name_is_sentence_transformers_or_else_the_hubs_own(hub, model):
    bert = str(Path(model).with_name("bert"))
    hub.upload("sentence-transformers/mini", model)
    hub.upload("bert-base-uncased", bert)
    assert Encoder("mini", "text").digest == Encoder(model, "text").digest
    assert Encoder("bert-base-uncased", "text").digest == Encoder(bert, "text").digest
    with pytest.raises(UsageError, match="can't be fetched"):
        Encoder("missing", "text")


def test_e5_gets_the_prompt_that_its_files_leave_out(hub, model):
    hub.upload("intfloat/e5-small-v2", model)
    expected = Encoder(model, "text").cached(["query: a dog", "a dog"])
    torch.testing.assert_close(Encoder("intfloat/e5-small-v2", "text").cached(["a dog"]), expected[:1])


@pytest.mark.parametrize("key", ["encoder=me/model", "learner=transformer learner.name=me/model"])
def test_a_checkpoint_outlives_a_later_upload_on_a_machine_without_its_model(hub, model, tmp_path, meta_train, key):
    hub.upload("me/model", model)
    rows = [f"{label * 2} {number},{label}" for label in "abcdefghijkl" for number in range(3)]
    Path("texts.csv").write_text("\n".join(["text,label", *rows]))
    keys = "dataset=text dataset.path=texts.csv algorithm=protonet n_way=2 train_n_way=2 n_query=1 train_n_query=1"
    keys += " val_tasks=2 test_tasks=2 figures=none logger=none engine=loop schedule=constant meta_batch_size=1"
    assert meta_train(*keys.split(), *key.split(), "steps=1", "stage=train", "hydra.run.dir=run") == 0
    expected = meta_exp.load("run").predict_rows("texts.csv", "texts.csv")["confidence"]

    hub.upload("me/model", tiny_models.save_bert(tmp_path / "newer", seed=1))
    shutil.rmtree(tmp_path / "hub")
    assert Encoder("me/model", "text").digest == Encoder("newer", "text").digest
    torch.testing.assert_close(meta_exp.load("run").predict_rows("texts.csv", "texts.csv")["confidence"], expected)
    assert meta_train("resume=run", "steps=2", "stage=all") == 0
    assert meta_train("stage=test", "checkpoint=run", "hydra.run.dir=again") == 0
    assert read_results("again")["test"] == read_results("run")["test"]
