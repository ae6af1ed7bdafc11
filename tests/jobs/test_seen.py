"""A test has no class that its weights, or any that they came from, were trained or selected on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from own_tables import blobs, shops, write_table
from pictures import class_folders, save
from PIL import Image
from toys import TINY, Patterns, read_results

from meta_exp.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow
QUICK = [*TINY, "steps=1", "algorithm=protonet", "engine=loop", "logger=none", "n_query=2", "train_n_query=2"]
NAMES = [f"kind {number:02}" for number in range(30)]


class Named(Patterns):
    def __init__(self, test: str) -> None:
        self.test = test

    def class_names(self):
        return {"train": ["a", "b"], "val": ["c"], "test": list(self.test)}


class Data:
    """Thirty classes as a table or as pictures, which can be written again under other names."""

    def __init__(self, kind):
        self.kind = kind
        self.words = ["dataset=table"] if kind == "table" else ["dataset=folder", "learner.width=4"]

    def write(self, stem, names, seed=0, again=False):
        """`names` maps a class's number to its name. Data that is saved `again` has another order or format."""
        if self.kind == "table":
            columns = blobs(30, 6, seed)
            rows = [row for row in range(180) if row // 6 in names][:: -1 if again else 1]
            columns = {name: np.array(column)[rows] for name, column in columns.items()}
            columns["label"] = [names[row // 6] for row in rows]
            return f"dataset.path={write_table(Path(f'{stem}.csv'), columns)}"
        for number, name in names.items():
            for place, pixels in enumerate(np.random.default_rng([seed, number]).integers(256, size=(4, 16, 16, 3))):
                save(Path(stem, name, f"{9 - place}.bmp" if again else f"{place}.png"), pixels.astype(np.uint8))
        return f"dataset.path={stem}"


def splits_of(run):
    return json.loads(Path(run, "splits.json").read_text())


def findings_of(run):
    return {each["kind"]: each["message"] for each in read_results(run)["findings"]}


@pytest.fixture(params=["table", "images"])
def data(request, meta_train):
    return Data(request.param)


@pytest.fixture
def train(meta_train, data):
    def run(folder, *words):
        return meta_train(*data.words, *QUICK, *words, f"hydra.run.dir={folder}")

    return run


@pytest.fixture
def score(meta_train):
    return lambda folder, *words: meta_train("stage=test", "checkpoint=first", *words, f"hydra.run.dir={folder}")


def test_a_test_has_only_unseen_classes_whatever_they_are_called(data, train, score, capsys):
    assert train("first", data.write("all", dict(enumerate(NAMES)))) == 0
    first = splits_of("first")
    assert score("own") == 0 and findings_of("first") == findings_of("own") == {}
    assert read_results("own")["test"]["episodes"] == read_results("first")["test"]["episodes"]

    renamed = data.write("renamed", {n: f"Other {name}" for n, name in enumerate(NAMES)}, again=True)
    assert score("renamed", renamed, *["dataset.image_size=20"] * (data.kind == "images")) == 0
    assert splits_of("renamed")["test"] == [f"Other {name}" for name in first["test"]]
    assert list(findings_of("renamed")) == ["left_out"]
    assert set(read_results("renamed")["test"]["confusions"]) <= set(splits_of("renamed")["test"])
    assert score("kept", renamed, "seen=keep") == 0 and list(findings_of("kept")) == ["seen_classes"]

    # These are new examples of the classes, so only the names tell.
    fewer = {n: name.upper() for n, name in enumerate(NAMES) if name != first["train"][0]}
    assert score("fewer", data.write("fewer", fewer, seed=1)) == 0
    assert splits_of("fewer")["test"] == [name.upper() for name in first["test"]]
    capsys.readouterr()
    assert (
        score(
            "few",
            data.write(
                "few", {n: f"x{n}" for n, name in enumerate(NAMES) if name in first["train"][:9] + first["test"][:3]}
            ),
        )
        == 2
    )
    assert "9 of the 12 classes" in (error := capsys.readouterr().err) and "seen=keep" in error
    assert not Path("few/results.json").exists()


def test_a_chain_of_warm_starts_remembers_and_keeps_the_splits(data, train, meta_train):
    everything = data.write("all", dict(enumerate(NAMES)))
    assert train("first", everything, "dataset.test_classes=8") == 0
    other = data.write("other", {n: f"new {n}" for n in range(15)}, seed=1)
    assert train("second", other, "init_from=first") == 0 and findings_of("second") == {}
    unseen, digest = splits_of("first")["test"], Checkpoint.load(Path("first")).digest
    assert train("same", everything, "init_from=first") == 0
    assert splits_of("same") == splits_of("first") and findings_of("same") == {}
    shutil.rmtree("first")

    renamed = data.write("renamed", {n: f"Other {name}" for n, name in enumerate(NAMES)}, again=True)
    assert train("third", renamed, "init_from=second", "dataset.test_classes=15") == 0
    assert splits_of("third")["test"] == [f"Other {name}" for name in unseen]
    assert "7 of the 15 classes" in findings_of("third")["left_out"]
    ancestors = Checkpoint.load(Path("third")).ancestors
    assert [Path(each.path).name for each in ancestors] == ["first", "second"] and ancestors[0].weights == digest

    before = read_results("third")
    shutil.rmtree("second")
    assert meta_train("resume=third", "steps=2") == 0
    assert read_results("third")["test"]["episodes"] == before["test"]["episodes"]
    assert read_results("third")["findings"] == before["findings"]


def test_numbers_alone_are_ambiguous(data, train, score):
    assert train("first", data.write("all", {n: str(n) for n in range(30)})) == 0
    assert score("own") == 0 and findings_of("own") == {}
    assert score("some", data.write("some", {n: str(n) for n in range(12)}, seed=1)) == 0
    assert len(splits_of("some")["test"]) == 12 and "ambiguous" in findings_of("some")["unknown_history"]
    as_many = data.write("as_many", {n: str(n) for n in range(30)}, seed=1)
    assert score("as_many", as_many) == 0 and "ambiguous" in findings_of("as_many")["left_out"]
    assert splits_of("as_many")["test"] == splits_of("first")["test"]


@pytest.mark.parametrize("data", ["table"], indirect=True)
def test_examples_overrule_shifted_numbers_and_one_finding_says_so(data, train, score):
    assert train("first", data.write("all", {n: str(n) for n in range(30)})) == 0
    assert score("shifted", data.write("shifted", {n: str((n + 7) % 30) for n in range(30)})) == 0
    assert {*splits_of("shifted")["test"]} == {str((int(n) + 7) % 30) for n in splits_of("first")["test"]}
    assert [each["message"][:19] for each in read_results("shifted")["findings"]] == ["The test leaves out"]


def test_renamed_pictures_that_were_enlarged_and_compressed_are_left_out(meta_train, score):
    data = Data("images")
    assert meta_train(*data.words, *QUICK, data.write("all", dict(enumerate(NAMES))), "hydra.run.dir=first") == 0
    for file in Path("all").glob("*/*"):
        save(Path("new", f"{file.parent.name}!", f"{file.stem}.jpg"), Image.open(file).resize((40, 40)))
    assert score("tested", "dataset.path=new") == 0 and list(findings_of("tested")) == ["left_out"]
    assert splits_of("tested")["test"] == [f"{name}!" for name in splits_of("first")["test"]]


def test_a_resume_is_refused_once_a_training_example_has_changed_or_is_new(data, train, meta_train, capsys):
    path = Path(data.write("all", dict(enumerate(NAMES))).partition("=")[2])
    assert train("run", f"dataset.path={path}") == 0
    name, stored = splits_of("run")["train"][0], Path("run/checkpoints/last.ckpt").read_bytes()
    file = path if data.kind == "table" else path / name / "0.png"
    original = file.read_bytes()
    if data.kind == "table":
        row = next(line for line in original.decode().splitlines() if line.startswith(name))
        changes = [
            (file, original.replace(row.encode(), f"{name},1,2,3".encode())),
            (file, original + f"{name},1,2,3".encode()),
        ]
    else:
        other = save(Path("new.png"), Image.open(file).rotate(90)).read_bytes()
        changes = [(file, other), (file.with_name("new.png"), other)]
    for changed, contents in changes:
        changed.write_bytes(contents)
        assert meta_train("resume=run", "steps=2") == 2 and "has changed since" in capsys.readouterr().err
        changed.unlink()
        file.write_bytes(original)
    assert Path("run/checkpoints/last.ckpt").read_bytes() == stored
    assert meta_train("resume=run", "steps=2") == 0


def test_a_few_seen_examples_leave_the_test_and_their_class_stays(meta_train, score):
    class_folders(Path("photos"), 15, each=6)
    assert meta_train("dataset=folder", "dataset.path=photos", "learner.width=4", *QUICK, "hydra.run.dir=first") == 0
    class_folders(Path("new"), list("vwxyz"), each=6)
    for number in range(3):
        shutil.copy(f"photos/{splits_of('first')['train'][0]}/{number}.png", f"new/v/old{number}.png")
    assert score("tested", "dataset.path=new") == 0
    assert splits_of("tested")["test"] == list("vwxyz")
    assert list(findings_of("tested")) == ["copies"] and "3 test examples" in findings_of("tested")["copies"]


def test_groups_are_told_by_their_rows(meta_train, score):
    columns = shops(n_rows=8)
    write_table(Path("shops.csv"), columns)
    write_table(Path("renamed.csv"), columns | {"shop": [f"{name}!" for name in columns["shop"]]})
    words = ["dataset=table", "dataset.path=shops.csv", "dataset.target=sales", "dataset.group=shop", *QUICK]
    assert meta_train(*words, "algorithm=maml", "hydra.run.dir=first") == 0
    assert score("tested", "dataset.path=renamed.csv") == 0
    assert splits_of("tested")["test"] == [f"{name}!" for name in splits_of("first")["test"]]


def test_each_test_of_a_sweep_is_checked(meta_train):
    data = Data("images")
    assert meta_train(*data.words, *QUICK, data.write("all", dict(enumerate(NAMES[:15]))), "hydra.run.dir=first") == 0
    renamed = data.write("renamed", {n: f"{name}!" for n, name in enumerate(NAMES[:14])})
    sweep = ["-m", "stage=test", "checkpoint=first", renamed, "n_way=4", "seen=leave_out,keep", "hydra.sweep.dir=tests"]
    assert meta_train(*sweep) == 0
    unseen = [f"{name}!" for name in splits_of("first")["test"] if name != NAMES[14]]
    tested = {(*findings_of(run),): splits_of(run)["test"] for run in Path("tests").glob("*seen*")}
    assert tested == {("left_out",): unseen, ("seen_classes",): [f"{name}!" for name in NAMES[:14]]}


def test_a_source_of_ones_own_is_checked_by_its_names(meta_train, score, capsys):
    own = ["dataset=custom", f"dataset._target_={__name__}.Named", "learner.width=4", *QUICK]
    assert meta_train(*own, "+dataset.test=defg", "hydra.run.dir=first") == 0
    assert score("new", "trust=true", "dataset.test=wxyz") == 0 and findings_of("new") == {}
    assert score("refused", "trust=true", "dataset.test=cdef") == 2
    assert "1 of the 4 classes" in capsys.readouterr().err
    assert score("kept", "trust=true", "dataset.test=cdef", "seen=keep") == 0 and "seen_classes" in findings_of("kept")


def test_a_source_without_names_has_an_unknown_history_unless_it_is_the_same(meta_train, score):
    words = ["dataset=custom", "learner.width=4", *QUICK]
    assert meta_train(*words, "dataset._target_=toys.Patterns", "hydra.run.dir=first") == 0
    assert score("own", "trust=true") == 0 and findings_of("own") == {}
    named = [f"dataset._target_={__name__}.Named", "+dataset.test=defg"]
    assert meta_train(*words, *named, "init_from=first", "hydra.run.dir=second") == 0
    assert "class_names()" in findings_of("second")["unknown_history"]
    assert meta_train(*words, "dataset._target_=toys.Patterns", "init_from=second", "hydra.run.dir=third") == 0
    assert ["second" in each["message"] for each in read_results("third")["findings"]] == [True]


def test_an_older_checkpoint_says_what_it_cannot_tell(meta_train):
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "b446284" / "stored.zip")
    lines = Path("kinds.csv").read_text().splitlines(keepends=True)
    Path("renamed.csv").write_text("".join(lines).replace("kind ", "sort "))
    seen = splits_of("classes")["train"][0]
    Path("fewer.csv").write_text("".join(line for line in lines if not line.startswith(f"{seen},")))
    for path, kinds in (("kinds", []), ("renamed", ["unknown_history"]), ("fewer", ["left_out"])):
        assert meta_train("stage=test", "checkpoint=classes", f"dataset.path={path}.csv", f"hydra.run.dir={path}") == 0
        assert [kind for kind in findings_of(path) if kind != "changed_code"] == kinds
    assert splits_of("fewer")["test"] == splits_of("classes")["test"]
    assert [each.data.splits for each in Checkpoint.load(Path("warm")).ancestors] == [{}]
