"""Turning the `engine` key into an engine that has passed the audit.

Each engine is imported only when it is tried, because all but the loop lean on private parts of torch.
"""

import gc
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from meta_exp.base import findings
from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.ranges import QueryNorm
from meta_exp.base.tracebacks import describe_error
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode
from meta_exp.core.stand_ins import state_of
from meta_exp.engines.audit import state
from meta_exp.engines.audit.bench import Bench
from meta_exp.engines.audit.differences import AGREE, check_differences
from meta_exp.engines.audit.predictions import audit_predictions
from meta_exp.engines.audit.receipts import Receipts
from meta_exp.engines.eager import Engine, Unsuitable, VmapEngine
from meta_exp.engines.static import StaticEngine

if TYPE_CHECKING:
    from meta_exp.engines.audit.comparison import Comparison
    from meta_exp.engines.workload import Workload

log = logging.getLogger(__name__)
DEVICES_WITH_GRAPHS = {"cuda"}
SECONDS_WORTH_A_NOTE = 20


class Chosen(NamedTuple):
    engine: Engine
    reason: str  # why `auto` chose it, in a few words
    audit: dict[str, Any]  # what was checked, as results.json keeps it


@dataclass
class Choice:
    """Finds an engine for `steps` meta-batches like `example`, and for evaluation on tasks like `evaluation`."""

    algorithm: Algorithm
    example: Episode
    query_norm: QueryNorm
    steps: float = math.inf
    chunk_size: int | None = None
    recompute: bool = False
    evaluation: tuple[Episode, tuple[QueryNorm, ...]] | None = None
    receipts: Receipts = field(default_factory=Receipts)

    def choose(self, name: str, earlier: str | None = None) -> Chosen:
        """`auto` tries the `earlier` engine first, which keeps a resumed run the same to the last bit."""
        self.found, self.rejected = dict[str, Any](), dict[str, str]()
        self.bench = Bench(self.algorithm, self.example, self.query_norm)
        self.small = self.bench.smallest()
        state.refuse_weights_that_cannot_adapt(self.small)
        differences, self.has_reused = self._receipts("differences").once(
            partial(check_differences, self.small), AGREE.__eq__
        )
        if differences != AGREE:
            findings.report(findings.Kind.UNCONFIRMED_AUDIT, differences)
        transductive = audit_predictions(self.algorithm, *self.evaluation or (self.example, (self.query_norm,)))
        try:
            engine, reason = self._best(earlier) if name == "auto" else (self._audited(name), "")
        except Unsuitable as obstacle:
            if self.recompute and name in ("auto", "loop"):
                raise UsageError(f"recompute=true can't be used, as {obstacle}\nUse recompute=false.") from obstacle
            raise UsageError(
                f"engine={name} can't be used, as {obstacle}\nUse engine=loop or engine=auto."
            ) from obstacle
        if self.found.get("compared_with", "loop") is None:
            message = f"engine={engine.name} wasn't compared with the loop, because the loop's gradient isn't finite."
            findings.report(findings.Kind.UNCONFIRMED_AUDIT, message)
        audit = {
            "device": self.device,
            "weights": sum(weight.requires_grad for weight in self.algorithm.parameters()),
            "phases": len(self.small.phases),
            "finite_differences": differences,
            "transductive": transductive,
            **self.found,
            "rejected": self.rejected,
        } | ({"from_cache": True} if self.has_reused else {})
        return Chosen(engine, reason, audit)

    @property
    def device(self) -> str:
        return self.example.task.device.type

    def _receipts(self, *check: object) -> Receipts:
        tasks, norms = self.evaluation or (None, None)
        sizes = [(x.shape, x.dtype) for each in (self.example, tasks) if each for x in each.tensors()]
        trained = [(x.shape, x.dtype, x.requires_grad) for x in state_of(self.algorithm).values()]
        return self.receipts.about(*check, sizes, trained, self.query_norm, norms, self.chunk_size, self.recompute)

    def _best(self, earlier: str | None) -> tuple[Engine, str]:
        verdict = ""
        for name, reason in self._candidates(earlier):
            if name not in self.rejected:
                with suppress(Unsuitable):
                    engine, verdict = self._within_memory(name), reason
                    break
        else:
            engine = self._audited("loop")
        causes = {cause: name for name, cause in reversed(self.rejected.items())}
        return engine, "; ".join(f"not {name}, as {cause}" for cause, name in reversed(causes.items())) or verdict

    def _within_memory(self, name: str) -> Engine:
        """A GPU has a fixed memory, which the loop needs least of. The audit of vmap alone takes just two tasks."""
        try:
            engine = self._audited(name)
            if name == "vmap" and self.device in DEVICES_WITH_GRAPHS:
                self.bench.gradient(engine, self.bench.weights(0), self.example, 0.0)
            return engine
        except Exception as error:
            if name == "loop" or not is_out_of_memory(error):
                raise
        self.rejected[name] = "it runs out of memory at this chunk_size"
        gc.collect()  # A rejected engine holds its graph in a cycle of references.
        raise Unsuitable(self.rejected[name])

    def _candidates(self, earlier: str | None) -> Iterator[tuple[str, str]]:
        if earlier:
            yield earlier, "the one that this run has used so far"
        n_tasks, too_short = self.example.n_tasks, "too short a run to repay compiling"
        try:
            work = self.work
        except Unsuitable as obstacle:
            self.rejected["vmap"] = str(obstacle)
            return
        if self.device in ("cpu", *DEVICES_WITH_GRAPHS) and work.repays_compiling(n_tasks, self.steps):
            yield "compile", "the run is long enough to repay compiling"
        if self.device in DEVICES_WITH_GRAPHS:
            yield "replay", too_short
        if work.gains_from_batching(n_tasks):
            yield "vmap", too_short
        yield "loop", f"batching wouldn't pay; {too_short}"

    @cached_property
    def work(self) -> "Workload":
        with _as_obstacle():
            from meta_exp.engines.workload import Workload

            work, bench = Workload(self.device), self.bench
            engine, task = self._traced_if_asked(Engine), bench.tasks(0)
            with bench.holding(bench.copy_of(state_of(self.algorithm))):
                if self.recompute:  # tracing isn't part of the work
                    engine.meta_gradient(task, self.query_norm)
                with work:
                    engine.meta_gradient(task, self.query_norm)
        return work

    @cached_property
    def hidden_state(self) -> str | None:
        return state.find_hidden_state(self.small)

    @cached_property
    def comparison(self) -> "Comparison":
        from meta_exp.engines.audit.comparison import Comparison

        # The loop would need the very memory that `recompute` is there to save.
        bench = replace(self.bench, most_inner_steps=self.small.most_inner_steps) if self.recompute else self.bench
        return Comparison(bench, self.small, state.is_random(self.small))

    def _audited(self, name: str) -> Engine:
        self.found = {}
        if name == "loop" and not self.recompute:
            return Engine(self.algorithm, self.chunk_size)
        try:
            with _as_obstacle():
                if self.hidden_state:
                    raise Unsuitable(f"{self.hidden_state}, which only the plain loop runs as it is written")
                builders = {"loop": self._loop, "vmap": self._vmap, "replay": self._replay, "compile": self._compile}
                return builders[name]()
        except Unsuitable as obstacle:
            self.rejected[name] = str(obstacle)
            raise

    def _loop(self) -> Engine:
        return self._checked(partial(self._traced_if_asked, Engine))

    def _vmap(self) -> Engine:
        return self._checked(partial(self._traced_if_asked, VmapEngine))

    def _replay(self) -> Engine:
        if self.device not in DEVICES_WITH_GRAPHS:
            raise Unsuitable("only CUDA GPUs replay graphs")
        try:
            inner = self._audited("vmap")
        except Unsuitable:
            inner = self._audited("loop")
        return self._replayed(inner)

    def _compile(self) -> Engine:
        if self.algorithm.learner.autocast:
            raise Unsuitable("the compilers don't take precision=bf16")
        if self.work.seconds_to_compile() > SECONDS_WORTH_A_NOTE:
            log.info("Compiling the meta-gradient, which may take minutes. engine=vmap would start at once.")
        if self.device in DEVICES_WITH_GRAPHS:
            from meta_exp.engines.trace.inductor import InductorEngine

            compiled = self._checked(
                lambda: InductorEngine(VmapEngine(self.algorithm, self.chunk_size), self.recompute)
            )
            try:
                return self._replayed(compiled)
            except Unsuitable as obstacle:
                log.warning("The compiled code runs without a CUDA graph, as %s", obstacle)
                return compiled
        if self.device != "cpu":
            raise Unsuitable("only CPUs and CUDA GPUs have a compiler")
        from meta_exp.engines.cpu.engine import CompiledEngine

        build = partial(CompiledEngine, self.algorithm, self.chunk_size, self.recompute)
        if self.work.is_tiny():
            with suppress(Unsuitable):  # vmap doesn't take every learner
                return self._checked(partial(build, batched=True))
        return self._checked(build)

    def _traced_if_asked(self, kind: type[Engine]) -> Engine:
        if not self.recompute:
            return kind(self.algorithm, self.chunk_size)
        from meta_exp.engines.trace.engine import TracedEngine

        return TracedEngine(kind(self.algorithm, self.chunk_size), recompute=True)

    def _checked(self, build: Callable[[], Engine]) -> Engine:
        with _as_obstacle(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # the engine may be rejected anyway
            engine = build()
            receipts = self._receipts(engine.name, engine.is_batched, engine.built_with())
            compare = partial(self._compare, engine, build)
            self.found, is_reused = receipts.once(compare, lambda found: bool(found["compared_with"]))
            self.has_reused |= is_reused
            if is_reused and isinstance(engine, StaticEngine):
                for progress in self.bench.phases:  # Recording in the first meta-step would use up its random numbers.
                    self.bench.gradient(engine, self.bench.weights(0), self.example, progress)
                self._release(engine)
        return engine

    def _compare(self, engine: Engine, build: Callable[[], Engine]) -> dict[str, Any]:
        found = self.comparison.check(engine, build)
        if isinstance(engine, StaticEngine):
            self._release(engine)
        if self.evaluation:
            self.comparison.check_evaluation(engine, *self.evaluation)
        return found

    def _replayed(self, inner: Engine) -> Engine:
        from meta_exp.engines.cuda import ReplayEngine

        engine = ReplayEngine(inner)
        with _as_obstacle():
            self.comparison.check_replay(engine)
        self._release(engine)
        return engine

    def _release(self, engine: StaticEngine) -> None:
        """The engine has passed. From now on, whatever it can't record runs eagerly, with a warning."""
        engine.may_fall_back, engine.find_hidden_state = True, partial(state.find_hidden_state, self.small)


@contextmanager
def _as_obstacle() -> Iterator[None]:
    """Turn an error into `Unsuitable`. The loop has run this method, so a failure now is a limit of the engine."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Unsuitable) or is_out_of_memory(error):
            raise
        raise Unsuitable(f"it fails there with {describe_error(error)}") from error
