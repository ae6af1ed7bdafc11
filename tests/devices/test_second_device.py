"""Every algorithm, resuming and prediction on a simulated GPU, in one process apart from the other tests."""

import os
from concurrent.futures import ProcessPoolExecutor

import on_simulated_gpu
import pytest
from processes import SERVER, use_environment

from meta_exp.config.compose import CONF

pytestmark = pytest.mark.slow
ALGORITHMS = [(file.stem,) for file in sorted((CONF / "algorithm").glob("*.yaml")) if file.stem != "random"]
ONE_STEP = ("algorithm.inner_steps=1",)
FEW_STEPS = dict.fromkeys(("lstm", "learned_optimizer", "anil", "reptile", "finetune", "maml_pp", "tim"), ONE_STEP)
FEW_STEPS["imaml"] = (*ONE_STEP, "algorithm.cg_steps=2")


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1, SERVER, use_environment, (dict(os.environ),)) as pool:
        yield pool


@pytest.fixture
def on_gpu(process, tmp_path):
    return lambda name, *arguments: process.submit(on_simulated_gpu.call, name, tmp_path, *arguments).result()


@pytest.mark.parametrize(
    "words", [*ALGORITHMS, ("matching", "algorithm.full_context=true", "algorithm.context_steps=1")], ids=" ".join
)
def test_each_algorithm_is_replayed_and_trains_as_on_the_cpu(on_gpu, words):
    on_gpu("an_algorithm", *words, *FEW_STEPS.get(words[0], ()))


@pytest.mark.parametrize("data", ["sinusoid", "images on the CPU", "images on the device"])
def test_a_meta_step_never_waits_for_the_device(on_gpu, data):
    on_gpu("a_meta_step_never_waits_for_the_device", data)


@pytest.mark.parametrize(
    "name", ["reinforcement_learning", "resuming", "images_figures_and_predictions", "max_pooling_asks_for_its_indices"]
)
def test_on_the_gpu(on_gpu, name):
    on_gpu(name)
