"""What tests/devices/test_second_device.py runs on the simulated GPU. Each function gets the device's mode."""

import sys
from pathlib import Path

import pytest
import taped_graphs
import torch
import torch.nn.functional as F
from pictures import class_folders
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import _disable_current_modes
from toys import SINUSOID, TINY, last_weights, random_episodes

import meta_exp
from meta_exp import predict
from meta_exp.algorithms import MAML
from meta_exp.config.compose import composer, resolve
from meta_exp.jobs.build import build_job
from meta_exp.learners import Conv4

BRIEF = ["logger=none", "steps=2", "val_tasks=1", "test_tasks=2", "schedule=constant"]
PATTERNS = [*TINY, "dataset=custom", "dataset._target_=toys.Patterns", "n_way=2", "n_query=1", "learner=mlp"]
PATTERNS += ["learner.hidden=[3]", "train_n_query=1", "train_k_shot=1"]


def run(folder, *words):
    results = meta_exp.run([*words, f"hydra.run.dir={folder}"])
    assert results["status"] == "finished", results["error"]
    return results


def trains_as_on_the_cpu(*words):
    words = [*words, *BRIEF]
    on_gpu = run("gpu", *words, "device=gpu")
    with _disable_current_modes():  # The simulation would only pass each of the CPU's operators on, slowly.
        on_cpu = run("cpu", *words, "device=cpu", "engine=loop", "figures=none")
    assert (on_gpu["audit"]["device"], on_gpu["audit"]["finite_differences"]) == ("sim", "agree")
    assert on_gpu["test"]["episodes"] == on_cpu["test"]["episodes"]
    assert on_gpu["test"]["mean"] == pytest.approx(on_cpu["test"]["mean"], rel=1e-3)
    assert_close(last_weights("gpu"), last_weights("cpu"), rtol=1e-3, atol=1e-4)
    return on_gpu


def an_algorithm(gpu, name, *words):
    replays = taped_graphs.state.replays
    results = trains_as_on_the_cpu(
        *(SINUSOID if name == "oracle" else PATTERNS), f"algorithm={name}", "optimizer=sgd", *words
    )
    assert (results["engine"], results["audit"]["rejected"]) == ("replay", {})
    assert taped_graphs.state.replays > replays


def reinforcement_learning(gpu):
    sizes = ["dataset.horizon=3", "learner.hidden=[3]", "meta_batch_size=1", "k_shot=2", "train_n_query=2"]
    trains_as_on_the_cpu("dataset=navigation", *sizes, "algorithm.test_inner_steps=1")


def resuming(gpu):
    words = [*SINUSOID, *BRIEF, "learner._target_=toys.DropoutNet", "algorithm.test_inner_steps=1", "stage=train"]
    run("unbroken", *words, "device=gpu", "steps=4")
    run("run", *words, "device=gpu")
    assert meta_exp.run(["resume=run", "steps=4"])["engine"] == "replay"
    assert_close(last_weights("run"), last_weights("unbroken"), rtol=0, atol=0)

    # With the kind of device, the engine is chosen again.
    assert meta_exp.run(["resume=run", "steps=5", "device=cpu"])["engine"] == "vmap"
    assert meta_exp.run(["resume=run", "steps=6", "device=gpu"])["engine"] == "replay"


def images_figures_and_predictions(gpu):
    class_folders(Path("photos"), 15, 2)
    for folder in ("support", "query"):
        class_folders(Path(folder), 3, 1)
    words = [
        "dataset=folder",
        "dataset.path=photos",
        "dataset.image_size=8",
        "learner=unit_conv",
        "learner.widths=[2,2,2]",
    ]
    run("run", *TINY, *words, *BRIEF, "n_way=2", "n_query=1", "optimizer=muon", "figures=default", "device=gpu")
    assert Path("run/figures/episode.png").exists()
    for device in ("cpu", "gpu"):
        sys.argv = [
            "meta-predict",
            "checkpoint=run",
            "support=support",
            "query=query",
            f"device={device}",
            f"out={device}.csv",
        ]
        predict.main()
    assert Path("gpu.csv").read_text() == Path("cpu.csv").read_text()


def a_meta_step_never_waits_for_the_device(gpu, data):
    from simulated_gpu import SIM

    images = [
        "learner=mlp",
        "learner.hidden=[2]",
        "n_query=1",
        "dataset.augment={crop:0.1,colour:0.1,mirror_classes:true}",
    ]
    with composer() as configs:
        words = SINUSOID if data == "sinusoid" else [*TINY, *images]
        job = build_job(
            resolve(
                configs.compose([*words, "device=gpu", "engine=vmap", "grad_clip=1", "algorithm.test_inner_steps=1"])
            )
        )
    module, source = job.module.to(SIM), job.source
    if data != "sinusoid":
        source.rotations = 4  # as in Omniglot
        source.images = source.images.to(SIM) if data == "images on the device" else source.images
    module.prepare(job.data, "train")
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    for step in range(2):
        gpu.waits.clear()
        module.meta_gradient(job.data.transfer_batch_to_device(job.data.training_batch(step), SIM), step)
        module.configure_gradient_clipping(optimizer, 1.0)
        optimizer.step()
    assert gpu.waits == []
    torch.ones(2).to(SIM).sum().item()
    assert len(gpu.waits) == 2


def max_pooling_asks_for_its_indices(gpu):
    from simulated_gpu import SIM

    class AsOnApplesGPUs(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            assert func is not F.max_pool2d
            pooled.append(func is F.max_pool2d_with_indices)
            return func(*args, **(kwargs or {}))

    pooled, maml = [], MAML(Conv4((1, 8, 8), 3, width=2, head_init="xavier")).double()
    episode = random_episodes(1).select(0)
    expected = maml.meta_loss(episode)[0]
    with AsOnApplesGPUs():
        assert_close(maml.to(SIM).meta_loss(episode.map(lambda x: x.to(SIM)))[0].cpu(), expected)
    assert any(pooled)


def call(name, folder, *arguments):
    import simulated_gpu

    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch, simulated_gpu.as_the_gpu() as gpu:
        patch.chdir(folder)
        globals()[name](gpu, *arguments)
