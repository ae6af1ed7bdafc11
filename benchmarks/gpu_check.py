"""Audits every engine on this machine's GPU, and times the Omniglot meta-step beside `higher` and JAX.

make gpu-check
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import nn

from meta_exp.algorithms import MAML
from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.devices import arithmetic, find_device
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import training_tasks
from meta_exp.engines.choose import Choice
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
        failures = audit_all(device)
    if failures := failures + time_all(device, kind, deadline):
        sys.exit(f"These failed: {', '.join(failures)}.")


if __name__ == "__main__":
    main()
