"""Leaks are looked for in the pixels of sampled episodes, not in the bookkeeping."""

import math
import unicodedata
from pathlib import Path

import pytest
import torch

from meta_exp.base import findings
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import evaluation_tasks, training_tasks
from meta_exp.data import Glyphs, Omniglot, Sinusoid
from meta_exp.data.benchmarks.glyphs import CHARACTERS

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"
SHAPE = Shape(5, 2, 3)


@pytest.fixture(scope="module", params=["glyphs", "characters", "alphabets"])
def source(request):
    if request.param == "glyphs":
        return Glyphs()
    if not (SHARED_DATA / "omniglot").exists():
        pytest.skip("needs Omniglot")
    return Omniglot(str(SHARED_DATA), split=request.param)


def test_sampled_images_stay_in_their_split_class_and_set(source):
    per_class = int(source.sampler.counts["train"][0])
    index_of = {image.tobytes(): index for index, image in enumerate(source.images.numpy())}

    def identify(x):
        pixels = (x * 255).round().byte()
        found = {turn: index_of.get(pixels.rot90(-turn, (1, 2)).numpy().tobytes()) for turn in range(4)}
        return next((index, turn) for turn, index in found.items() if index is not None)

    classes, turns = {}, set()
    for split in ("train", "val", "test"):
        episodes = source.sample(split, SHAPE, 40, torch.Generator().manual_seed(0))
        for support, query, _ in map(episodes.select, range(40)):
            images = [identify(x) for x in torch.cat([support.x, query.x])]
            labels = torch.cat([support.y, query.y]).tolist()
            assert len({index for index, _ in images}) == 25
            meanings = {(label, index // per_class, turn) for label, (index, turn) in zip(labels, images, strict=True)}
            assert len(meanings) == len({name for _, name, _ in meanings}) == len(set(labels)) == 5
            classes.setdefault(split, set()).update(name for _, name, _ in meanings)
            turns |= {turn for _, turn in images}
    assert len(set.union(*classes.values())) == sum(map(len, classes.values()))
    assert len(turns) == source.rotations


def test_omniglot_splits():
    if not (SHARED_DATA / "omniglot").exists():
        pytest.skip("needs Omniglot")
    with findings.collecting() as found:
        papers = Omniglot(str(SHARED_DATA))
    assert not found and len(papers.sampler.order) == 1623 * 20
    assert [len(names) for names in papers.class_names().values()] == [1100, 100, 423]
    assert papers.images.float().mean() < 64  # ink is bright, paper dark
    splits = Omniglot(str(SHARED_DATA), split="alphabets").class_names().values()
    alphabets = [{name.split("/")[1] for name in names} for names in splits]
    assert [len(each) for each in alphabets] == [25, 5, 20]
    assert len(set.union(*alphabets)) == 50


def test_a_class_gets_every_label_about_equally_often():
    task = training_tasks(Glyphs(), SHAPE, 2000, seed=0, step=0).task
    assert torch.bincount(task.argmin(dim=1)).tolist() == pytest.approx([400] * 5, abs=70)


@pytest.mark.parametrize(("make", "shape"), [(Glyphs, SHAPE), (Sinusoid, Shape(None, 5, 7))])
def test_an_evaluation_task_depends_on_its_number_alone(make, shape):
    source = make()
    whole = evaluation_tasks(source, "test", shape, range(6))
    torch.manual_seed(123)
    torch.testing.assert_close(evaluation_tasks(source, "test", shape, range(4, 6)), whole.select(slice(4, 6)))
    assert not torch.equal(evaluation_tasks(source, "val", shape, range(6)).query.x, whole.query.x)


def test_training_tasks_follow_seed_and_step():
    def draw(seed, step):
        return training_tasks(Sinusoid(), Shape(None, 5, 5), 1, seed, step).task[0, 0].item()

    assert draw(0, 1) == draw(0, 1)
    assert len({draw(seed, step) for seed in range(3) for step in range(3)}) == 9


def test_sinusoids_follow_the_papers_formula_and_ranges():
    support, query, task = training_tasks(Sinusoid(), Shape(None, 3, 4), 2000, seed=0, step=0)
    for x, y in (support, query):
        torch.testing.assert_close(y, task[:, :1, None] * torch.sin(x - task[:, 1:, None]), atol=1e-5, rtol=0)
    for values, low, high in ((task[:, 0], 0.1, 5), (task[:, 1], 0, math.pi), (query.x, -5, 5)):
        assert [values.min(), values.max()] == pytest.approx([low, high], abs=0.03)


def test_no_two_glyphs_look_alike():
    assert len({unicodedata.normalize("NFKD", character)[0] for character in CHARACTERS} | {"≠"}) == len(CHARACTERS)
    for group in ("AΑА", "OoΟО0", "Il1|", "PpΡР", "CcС", "XxΧХ×", "3ЗƷ", "ΠП", "ΦФ", "ΓГr", "BΒВß"):
        assert sum(character in CHARACTERS for character in group) == 1, group
    means = Glyphs().images.view(len(CHARACTERS), -1, 28 * 28).float().mean(dim=1)
    assert torch.corrcoef(means).triu(diagonal=1).max() < 0.96
