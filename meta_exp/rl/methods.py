"""MAML for reinforcement learning (Finn, Abbeel and Levine, 2017), and the baselines of that paper."""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, NamedTuple

import torch
from annotated_types import Ge, MinLen
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Fraction, InnerSteps, Positive
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import seed_for
from meta_exp.core.inner_loop import unroll
from meta_exp.core.learner import Params
from meta_exp.rl.advantages import Experience, experience
from meta_exp.rl.policy import log_density
from meta_exp.rl.rollout import Trajectories, collect
from meta_exp.rl.tasks import Task, TaskFamily
from meta_exp.rules.sgd import SGD

Scales = Annotated[Sequence[Positive], MinLen(1)]


def surrogate_loss(gaussians: Tensor, steps: Experience) -> Tensor:
    """−mean(π / π_old · A), whose gradient is REINFORCE's.

    So is that of −mean(log π · A). But the ratio has the second derivative A (∇²log π + ∇log π ∇log πᵀ), and the
    logarithm only the first of those terms, which for the mean of a Gaussian says nothing about the reward.
    """
    return -((log_density(gaussians, steps.actions) - steps.log_densities).exp() * steps.advantages).mean()


def visitation_ratio(gaussians: Tensor, steps: Experience, window: int) -> Tensor:
    """How much likelier the policy has made the `window` actions that led to each state, scaled to a mean of 1."""
    log_ratios = log_density(gaussians, steps.actions) - steps.log_densities
    before = log_ratios.cumsum(dim=0) - log_ratios
    first = torch.arange(len(before), device=before.device) - steps.times.clamp(max=window)
    return (before - before[first]).softmax(dim=0) * len(before)


class ScheduledSGD(SGD):
    """Step i has the rate α · `scales[i]`, and the last scale holds for all later steps."""

    def __init__(self, lr: float, scales: Sequence[float], learn_lr: bool) -> None:
        super().__init__(lr, learn_lr)
        self.scales = scales

    def forward(self, params: Params, grads: Params, loss: Tensor, state: None, step: int) -> tuple[Params, None]:
        scale = self.scales[min(step, len(self.scales) - 1)]
        return super().forward(params, {name: scale * grad for name, grad in grads.items()}, loss, state, step)


class Attempt(NamedTuple):
    """What one task's policy did after some number of inner steps."""

    params: Params
    trajectories: Trajectories
    experience: Experience


class MAML(Algorithm):
    """Learns a policy that has a high return after a few steps of REINFORCE on a new task.

    Args:
        learner: The policy, such as a `GaussianPolicy`.
        inner_lr: α, the rate of an inner step.
        inner_lr_scales: A factor on α for each inner step. The last one holds for all later steps.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        learn_inner_lr: Whether α is meta-learned, starting from `inner_lr`.
        discount: γ, which applies to the advantages. Reported returns aren't discounted.
        fisher_states: The states of each task that TRPO reads for its direction. The gradient reads them all.
        credit_steps: The meta-gradient follows each action's effect on this many later states of the inner
            trajectories, and so teaches the first policy to explore.

    Examples:
        >>> from meta_exp.rl.methods import MAML
        >>> module = PolicyMetaLearner(MAML(GaussianPolicy((2,), 4), inner_lr=0.15, credit_steps=10))
    """

    metrics = ("return",)
    test_keys = ("inner_lr", "inner_lr_scales", "test_inner_steps", "discount")
    second_order: ClassVar[bool] = True
    trains: ClassVar[bool] = True

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.3,
        inner_lr_scales: Scales = (1, 0.5),
        inner_steps: InnerSteps = 1,
        test_inner_steps: InnerSteps | None = None,
        learn_inner_lr: bool = False,
        discount: Fraction = 0.95,
        fisher_states: Count = 1000,
        credit_steps: Annotated[int, Ge(0)] = 0,
    ) -> None:
        if credit_steps and not self.second_order:
            raise UsageError("algorithm.credit_steps acts through second derivatives. Use algorithm=maml.")
        super().__init__(learner)
        self.rule = ScheduledSGD(inner_lr, inner_lr_scales, learn_inner_lr)
        self.inner_steps = inner_steps
        self.test_inner_steps = inner_steps if test_inner_steps is None else test_inner_steps
        self.discount = discount
        self.fisher_states = fisher_states
        self.credit_steps = credit_steps

    def replay(self, supports: Sequence[Experience], steps: int, *, credit: bool) -> Iterator[Params]:
        """θ_0, ..., θ_steps of one task. Step i reads `supports[i]`, which needn't exist until θ_i is yielded.

        `credit` needs whole trajectories. It changes no value at the weights that drew them, only derivatives.
        """
        unread = iter(supports)
        params = self.learner.initial_params()

        def support_loss(point: Params) -> Tensor:
            support = next(unread)
            if credit and self.credit_steps:
                # The ratio uses `params` and not `point`, so only the meta-gradient flows through it.
                ratio = visitation_ratio(self.learner(params, support.observations), support, self.credit_steps)
                support = support._replace(advantages=ratio * support.advantages)
            return surrogate_loss(self.learner(point, support.observations), support)

        for reached in unroll(params, support_loss, self.rule, steps, self.second_order):
            params = reached  # for the next step's `support_loss`
            yield params

    @torch.no_grad()
    def explore(self, family: TaskFamily, tasks: Sequence[Task], k_shot: int, n_query: int) -> Iterator[list[Attempt]]:
        """Each task's attempt before adaptation and after each inner step, always on fresh trajectories.

        There are `k_shot` in each attempt that a step learns from, and `n_query` in the last.
        """
        steps = self.inner_steps if self.training else self.test_inner_steps
        supports: list[list[Experience]] = [[] for _ in tasks]
        for step, params in enumerate(zip(*(self.replay(own, steps, credit=False) for own in supports), strict=True)):
            reseeded = [Task(task.goal, seed_for(task.seed, step)) for task in tasks]
            count = k_shot if step < steps else n_query
            batches = collect(family, reseeded, self.learner, params, count, show_goal=self.sees_task)
            attempts = [Attempt(p, b, experience(b, self.discount)) for p, b in zip(params, batches, strict=True)]
            for own, attempt in zip(supports, attempts, strict=True):
                own.append(attempt.experience)
            yield attempts


class FOMAML(MAML):
    """MAML without second derivatives: the meta-gradient is the policy gradient at θ'.

    Args:
        learner: The policy, such as a `GaussianPolicy`.
        inner_lr: α, the rate of an inner step.
        inner_lr_scales: A factor on α for each inner step. The last one holds for all later steps.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        learn_inner_lr: Whether α is meta-learned, starting from `inner_lr`.
        discount: γ, which applies to the advantages. Reported returns aren't discounted.
        fisher_states: The states of each task that TRPO reads for its direction. The gradient reads them all.
        credit_steps: Must be 0, because that credit acts through second derivatives.

    Examples:
        >>> from meta_exp.rl.methods import FOMAML
        >>> module = PolicyMetaLearner(FOMAML(GaussianPolicy((2,), 4)))
    """

    second_order = False


class Pretrained(MAML):
    """One policy that is trained on all tasks without adapting, and is then fine-tuned on each new task.

    Args:
        learner: The policy, such as a `GaussianPolicy`.
        inner_lr: α, the rate of an inner step.
        inner_lr_scales: A factor on α for each inner step. The last one holds for all later steps.
        inner_steps: The steps of fine-tuning.
        test_inner_steps: If given, it replaces `inner_steps`.
        discount: γ, which applies to the advantages. Reported returns aren't discounted.
        fisher_states: The states of each task that TRPO reads for its direction. The gradient reads them all.

    Examples:
        >>> module = PolicyMetaLearner(Pretrained(GaussianPolicy((2,), 4), inner_steps=3))
    """

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.3,
        inner_lr_scales: Scales = (1, 0.5),
        inner_steps: InnerSteps = 3,
        test_inner_steps: InnerSteps | None = None,
        discount: Fraction = 0.95,
        fisher_states: Count = 1000,
    ) -> None:
        steps = test_inner_steps or inner_steps
        super().__init__(learner, inner_lr, inner_lr_scales, 0, steps, discount=discount, fisher_states=fisher_states)


class Untrained(Pretrained):
    """A policy with random weights, which is fine-tuned on each new task. It is tested without any training.

    Args:
        learner: The policy, such as a `GaussianPolicy`.
        inner_lr: α, the rate of an inner step.
        inner_lr_scales: A factor on α for each inner step. The last one holds for all later steps.
        inner_steps: The steps of fine-tuning.
        test_inner_steps: If given, it replaces `inner_steps`.
        discount: γ, which applies to the advantages. Reported returns aren't discounted.

    Examples:
        >>> module = PolicyMetaLearner(Untrained(GaussianPolicy((2,), 4)))
    """

    trains = False

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.3,
        inner_lr_scales: Scales = (1, 0.5),
        inner_steps: InnerSteps = 3,
        test_inner_steps: InnerSteps | None = None,
        discount: Fraction = 0.95,
    ) -> None:
        super().__init__(learner, inner_lr, inner_lr_scales, inner_steps, test_inner_steps, discount)


class Oracle(MAML):
    """A policy that observes the goal, and so has no need to adapt.

    Args:
        learner: The policy. Its input is the observation followed by the goal.
        discount: γ, which applies to the advantages. Reported returns aren't discounted.
        fisher_states: The states of each task that TRPO reads for its direction. The gradient reads them all.

    Examples:
        >>> from meta_exp.rl.methods import Oracle
        >>> module = PolicyMetaLearner(Oracle(GaussianPolicy((2 + 2,), 4)))
    """

    sees_task = True

    def __init__(self, learner: nn.Module, discount: Fraction = 0.95, fisher_states: Count = 1000) -> None:
        super().__init__(learner, inner_steps=0, discount=discount, fisher_states=fisher_states)
