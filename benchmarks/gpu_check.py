"""Audits every engine on this machine's GPU, and times the Omniglot meta-step beside `higher` and JAX.

make gpu-check
"""

import argparse
import gc
import importlib.util
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from timm.models._hub import save_for_hf
from torch import nn

from meta_exp.algorithms import MAML, R2D2
from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.devices import arithmetic, find_device
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import training_tasks
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.engines.choose import Choice
from meta_exp.engines.eager import VmapEngine
from meta_exp.learners import Conv4

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import zoo
from methods import CLASSIFIERS
from toys import Patterns

SECONDS = 570  # Whatever is still being timed then is given up, so that the whole check ends within ten minutes.
TARGET_MS = 1.5


def cases() -> Iterator[tuple[str, Callable[[], Algorithm], bool]]:
    """Each method and each network of the zoo, and whether every engine is expected to take it."""

    def with_maml(make: Callable[[], nn.Module]) -> Algorithm:
        return MAML(make(), inner_steps=2)

    for name, build in CLASSIFIERS.items():
        yield name, lambda build=build: build(Conv4((1, 8, 8), 3, width=8)), True
    for name, make in (zoo.EVERY_ENGINE | zoo.SOME_ENGINES).items():
        yield name, partial(with_maml, make), False


def audit_all(device: torch.device) -> list[str]:
    """Prints a row for each case, and returns the names of those that went wrong."""
    engines = ["loop", "vmap", "replay"] if device.type == "cuda" else ["loop", "vmap"]
    episodes = training_tasks(Patterns(), Shape(3, 1, 2), 2, seed=0, step=0).map(lambda tensor: tensor.to(device))
    print(f"| case | {' | '.join(engines)} |\n|---|{'---|' * len(engines)}")
    failures = []
    for name, build, is_built_in in cases():
        cells = []
        for engine in engines:
            torch.manual_seed(0)
            choice = Choice(build().to(device), episodes, "batch", evaluation=(episodes, ("batch", "support")))
            try:
                audit = choice.choose(engine).audit
                cells.append(
                    f"{audit['largest_error']:.0e}" if "largest_error" in audit else audit["finite_differences"]
                )
            except UsageError as error:
                cells.append(str(error).splitlines()[0])
                failures += [f"{name} on {engine}"] * (is_built_in or engine == "loop")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return failures


def replay_needs_no_more_memory_than_vmap(device: torch.device) -> bool:
    """MAML++ has a graph for each of its phases, and the audit compares each with vmap."""
    episodes = training_tasks(Patterns(), Shape(3, 20, 20), 64, seed=0, step=0).map(lambda tensor: tensor.to(device))
    method, peaks = CLASSIFIERS["maml_pp"](Conv4((1, 8, 8), 3, width=128)).to(device), []
    for work in (
        lambda: VmapEngine(method).meta_gradient(episodes, "batch", progress=0.5),
        lambda: Choice(method, episodes, "batch").choose("replay"),
    ):
        _free_memory()
        work()
        peaks.append(torch.cuda.max_memory_reserved())
    print(f"vmap reserved {peaks[0] / 1e6:,.0f} MB, and the audit of replay {peaks[1] / 1e6:,.0f} MB.")
    return peaks[1] < 1.5 * peaks[0]


def auto_falls_back_when_memory_runs_out(device: torch.device) -> bool:
    episodes = training_tasks(Patterns(), Shape(3, 20, 20), 512, seed=0, step=0).map(lambda tensor: tensor.to(device))
    method = MAML(Conv4((1, 8, 8), 3, width=128), inner_steps=3).to(device)
    _free_memory()
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        return Choice(method, episodes, "batch", steps=10).choose("auto").engine.name == "loop"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def r2d2_is_captured_with_large_systems(device: torch.device) -> bool:
    """These are the sizes that torch would give to MAGMA: over 16 systems of over 16 rows."""
    episodes = training_tasks(Patterns(), Shape(3, 10, 2), 32, seed=0, step=0).map(lambda tensor: tensor.to(device))
    method = R2D2(Conv4((1, 8, 8), 3, width=64)).to(device)
    return Choice(method, episodes, "batch").choose("replay").engine.name == "replay"


def encoders_agree_with_the_cpu(device: torch.device) -> bool:
    """TF32 would leave errors of about 1e-3. The network has random weights, so that nothing is downloaded."""
    with TemporaryDirectory() as folder, arithmetic(device, tf32=True):
        save_for_hf(timm.create_model("resnet18"), folder, safe_serialization=True)
        images = torch.rand(4, 3, 224, 224)
        on_gpu, on_cpu = (Encoder(folder, "images", each)(images) for each in (device, "cpu"))
    return bool((on_gpu - on_cpu).norm() < 5e-5 * on_cpu.norm())


def ddp_ends_and_its_trials_share_no_gpu(device: torch.device) -> bool | None:
    """Two trials of two processes each, with CUDA graphs. No GPU may ever have more than one of those processes."""
    if torch.cuda.device_count() < 2:
        return None
    words = ["-m", "seed=0,1", "parallel=2", "device=ddp", "device.processes=2", "engine=replay", "dataset=sinusoid"]
    words += ["steps=300", "val_tasks=8", "stage=train", "logger=none", "figures=none"]
    query = ["nvidia-smi", "--query-compute-apps=pid,gpu_uuid", "--format=csv,noheader"]

    def users() -> set[str]:
        return set(subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines())

    before, most, deadline = users(), 0, time.monotonic() + 120
    with TemporaryDirectory() as folder:
        sweep = subprocess.Popen([sys.executable, "-m", "meta_exp.train", *words, f"hydra.sweep.dir={folder}"])
        while sweep.poll() is None and time.monotonic() < deadline:
            most = max(most, *Counter(line.split()[-1] for line in users() - before).values(), 0)
            time.sleep(0.5)
        sweep.kill()
        return sweep.wait() == 0 and most <= 1


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def check_cuda(device: torch.device) -> list[str]:
    """What only a real CUDA GPU can show. Returns the checks that failed."""
    failures = []
    for check in (
        replay_needs_no_more_memory_than_vmap,
        auto_falls_back_when_memory_runs_out,
        r2d2_is_captured_with_large_systems,
        encoders_agree_with_the_cpu,
        ddp_ends_and_its_trials_share_no_gpu,
    ):
        try:
            verdict = {True: "passed", False: "failed", None: "skipped, as it needs two GPUs"}[check(device)]
        except (UsageError, RuntimeError) as error:
            verdict = f"failed: {error}"
        print(f"{check.__name__}: {verdict}", flush=True)
        failures += [check.__name__] * verdict.startswith("failed")
    return failures


def time_all(device: torch.device, kind: str, deadline: float) -> list[str]:
    """Each engine passes the audit at full size before it is timed. Compiling takes longest, so it comes last."""
    peers = [name for name in ("higher", "jax") if importlib.util.find_spec(name) and (name != "jax" or kind == "gpu")]
    ours = {"cuda": ["vmap", "replay", "compile"], "cpu": ["vmap", "compile"]}.get(device.type, ["vmap"])
    print(
        f"\nThe target is {TARGET_MS} ms. Of higher and JAX, these are installed: {', '.join(peers) or 'none'}.\n",
        flush=True,
    )
    command = [
        sys.executable,
        str(Path(__file__).with_name("speed.py")),
        "--workloads",
        "omniglot_5way",
        "--seconds",
        "1",
    ]
    try:
        done = subprocess.run(
            [*command, "--contestants", ",".join(peers + ours), f"device={kind}"], timeout=deadline - time.monotonic()
        )
    except subprocess.TimeoutExpired:
        return ["the timings, which ran out of time"]
    return ["the timings"] * bool(done.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["gpu", "mps", "cpu"], default="gpu")
    kind, deadline = parser.parse_args().device, time.monotonic() + SECONDS
    try:
        device = find_device(kind)
    except UsageError as error:
        sys.exit(f"error: {str(error).partition(' Use')[0]} To try the check itself, add --device cpu.")
    with arithmetic(device):
        failures = audit_all(device) + (check_cuda(device) if device.type == "cuda" else [])
    if failures := failures + time_all(device, kind, deadline):
        sys.exit(f"These failed: {', '.join(failures)}.")


if __name__ == "__main__":
    main()
