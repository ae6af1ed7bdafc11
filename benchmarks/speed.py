"""Times whole meta-steps, with sampling and the optimiser. Each contestant has a new process and an empty cache.

python benchmarks/speed.py --workloads omniglot_5way --contestants vmap,compile algorithm=fomaml
"""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import torch
from peers import PEERS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry
from workloads import WORKLOADS, build

from meta_exp.core.devices import arithmetic, find_device
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.jobs.build import Job
from meta_exp.jobs.processes import describe_hardware
from meta_exp.training.optimizers import build_optimizer

ENGINES = ("loop", "vmap", "replay", "compile", "auto")
NEED_A_GPU = ("jax", "replay")
WARM_UP_STEPS = 2


class Timing(NamedTuple):
    name: str
    set_up: float
    step: float
    peak_bytes: int
    share: float  # of the rate at which the machine multiplies large matrices
    hardware: str


def our_step(job: Job) -> Callable[[int], None]:
    """A meta-step as meta-train takes it between two rows of the training curve. Building it runs the audit."""
    module, data, settings = job.module.to(job.device), job.data, job.settings
    module.total_steps = settings.steps
    module.prepare(data, "train")
    optimizer = build_optimizer(module.optimizer_factory, module.algorithm)

    def step(number: int) -> None:
        module.meta_gradient(data.transfer_batch_to_device(data.training_batch(number), module.device), number)
        module.configure_gradient_clipping(optimizer, settings.grad_clip, settings.grad_clip_by)
        optimizer.step()

    return step


def inductor_step(job: Job) -> Callable[[int], None]:
    """Our step with the traced graph handed to torch's inductor, as `compile` does on a GPU. It isn't audited."""
    from meta_exp.engines.trace.inductor import InductorEngine

    step, module = our_step(job), job.module
    module.engine = InductorEngine(VmapEngine(module.algorithm))
    return step


class ArithmeticCounter(TorchDispatchMode):
    """torch's own FlopCounterMode hooks into modules, and its hooks fail in a first-order inner loop."""

    total = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        if formula := flop_registry.get(operator.overloadpacket):
            self.total += formula(*args, **kwargs or {}, out_val=result)
        return result


def count_arithmetic(job: Job) -> int:
    """The multiplications and additions of one meta-step's convolutions and matrix products, in the plain loop."""
    module, data = job.module, job.data
    batch = data.transfer_batch_to_device(data.training_batch(0), module.device)
    with ArithmeticCounter() as counter:
        Engine(module.algorithm).meta_gradient(batch.select(slice(1)), module.train_query_norm)
    return counter.total * batch.n_tasks


def matrix_product_rate(device: torch.device, side: int = 2048) -> float:
    """Multiplications and additions a second, in the fastest of several products of large square matrices."""
    matrix, times = torch.rand(side, side, device=device), []
    for _ in range(8):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)


def measure(workload: str, contestant: str, overrides: list[str], seconds: float) -> Timing:
    with arithmetic(find_device("auto"), tf32="precision=tf32" in overrides):
        return _measure(workload, contestant, overrides, seconds)


def _measure(workload: str, contestant: str, overrides: list[str], seconds: float) -> Timing:
    job = build(workload, [*overrides, f"engine={contestant if contestant in ENGINES else 'loop'}"])
    on_gpu = job.device.type == "cuda"

    def timed(numbers: range) -> float:
        started = time.perf_counter()
        for number in numbers:
            step(number)
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / len(numbers)

    started, name = time.perf_counter(), contestant
    if contestant in PEERS:
        step = PEERS[contestant](job)
    elif contestant == "inductor":
        step = inductor_step(job)
    else:
        step = our_step(job)
        name = f"auto ({job.module.engine_name})" if contestant == "auto" else contestant
    built = time.perf_counter() - started
    warm_up = timed(range(WARM_UP_STEPS))

    block = max(1, round(0.05 / timed(range(1))))  # quick steps are timed several at once, as training runs them
    times: list[float] = []
    while len(times) < 5 or sum(times) * block < seconds:
        times.append(timed(range(len(times) * block, (len(times) + 1) * block)))
    median = statistics.median(times)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if on_gpu else resident
    set_up = built + WARM_UP_STEPS * max(0, warm_up - median)
    share = count_arithmetic(job) / median / matrix_product_rate(job.device)
    return Timing(name, set_up, median, peak, share, describe_hardware(job.device, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    usual = [name for name in (*PEERS, *ENGINES) if name not in NEED_A_GPU or torch.cuda.is_available()]
    everyone = [*PEERS, *ENGINES, "inductor"]
    parser.add_argument("--workloads", type=_choices(WORKLOADS), default=list(WORKLOADS), help=",".join(WORKLOADS))
    parser.add_argument("--contestants", type=_choices(everyone), default=usual, help=",".join(everyone))
    parser.add_argument("--seconds", type=float, default=3, help="of timed steps for each contestant")
    parser.add_argument("overrides", nargs="*", help="as for meta-train")
    arguments = parser.parse_intermixed_args()

    print("| workload | contestant | meta-step, ms | set-up, s | peak memory, MiB | of the matrix-product rate |")
    print("|---" * 6 + "|")
    hardware = ""
    for workload in arguments.workloads:
        for contestant in arguments.contestants:
            if contestant in PEERS and not _can_run(contestant, workload):
                continue
            with tempfile.TemporaryDirectory() as cache:
                os.environ["META_EXP_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    job = process.submit(measure, workload, contestant, arguments.overrides, arguments.seconds)
                    name, set_up, step, peak, share, hardware = job.result()
            figures = f"{1000 * step:.4g} | {set_up:.1f} | {peak / 2**20:.0f} | {share:.0%}"
            print(f"| {workload} | {name} | {figures} |", flush=True)
    print(f"\n{hardware}, torch {torch.__version__}")


def _can_run(peer: str, workload: str) -> bool:
    if peer == "channels_last" or workload == "classifier":
        return (peer, workload) == ("channels_last", "classifier")
    return "lstm" not in workload and (peer, workload) != ("jax", "sinusoid")


def _choices(allowed: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(allowed):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)} isn't one of {', '.join(allowed)}")
        return text.split(",")

    return parse


if __name__ == "__main__":
    main()
