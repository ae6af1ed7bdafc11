"""Small episodes, networks and command lines that many tests share."""

import json
import os
import signal
from pathlib import Path

import torch
from torch import nn

from meta_exp.core.episode import Episode, Examples, TaskSource
from meta_exp.core.objective import Classification
from meta_exp.data import Sinusoid

TINY = ["steps=4", "val_every=2", "val_tasks=4", "test_tasks=6", "meta_batch_size=2", "log_every=2", "figures=none"]
SINUSOID = ["dataset=sinusoid", *TINY]
GLYPHS = ["learner.width=4", "n_query=2", *TINY]


def random_episodes(n_tasks=2, n_way=3, size=8, regression=False):
    def examples(n):
        if regression:
            return Examples(*torch.randn(2, n_tasks, 3 * n, 1, dtype=torch.float64))
        x = torch.rand(n_tasks, n_way * n, 1, size, size, dtype=torch.float64)
        return Examples(x, torch.arange(n_way).repeat(n_tasks, n))

    return Episode(examples(1), examples(2), torch.zeros(n_tasks, n_way))


def read_results(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} isn't strict JSON")

    return json.loads((Path(folder) / "results.json").read_text(), parse_constant=refuse)


class Signalling(Sinusoid):
    """Sends the signal in $TOY_SIGNAL at the $TOY_DRAW-th draw, once for each $TOY_MARK file."""

    draws = 0

    def sample(self, split, shape, n_tasks, generator):
        self.draws += split == os.environ.get("TOY_SPLIT", "train")
        mark = Path(os.environ.get("TOY_MARK", "."))
        if self.draws == int(os.environ.get("TOY_SIGTERM_DRAW", -1)) and not mark.exists():
            for process in (os.getppid(), os.getpid()):  # SLURM signals every process of a job that it preempts.
                os.kill(process, signal.SIGTERM)
        if self.draws == int(os.environ.get("TOY_DRAW", -1)) and not mark.exists():
            mark.touch()
            target = os.getppid() if os.environ.get("TOY_TARGET") == "parent" else os.getpid()
            os.kill(target, getattr(signal, os.environ["TOY_SIGNAL"]))
            if target != os.getpid():
                from meta_exp.jobs import stopping

                assert stopping.requested.wait(600)
        return super().sample(split, shape, n_tasks, generator)


class DropoutNet(nn.Sequential):
    def __init__(self, **unused):
        super().__init__(nn.Linear(1, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 1))


class Recurrent(nn.Module):
    """vmap can't batch nn.LSTM."""

    def __init__(self, **unused):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 4), nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.lstm(x[None])[0][0])


class Greedy(Sinusoid):
    def sample(self, split, shape, n_tasks, generator):
        if split == "train" and self.has_started:
            torch.empty(2**60, dtype=torch.uint8)
        self.has_started |= split == "train"
        return super().sample(split, shape, n_tasks, generator)

    has_started = False


class Patterns(TaskSource):
    """Tiny images, each a noisy copy of the pattern of one of seven classes."""

    objective = Classification()
    input_shape = (1, 8, 8)
    patterns = torch.rand(7, *input_shape, generator=torch.Generator().manual_seed(0))

    def sample(self, split, shape, n_tasks, generator):
        classes = torch.rand(n_tasks, 7, generator=generator).argsort()[:, : shape.n_way]

        def examples(each):
            x = self.patterns[classes].repeat_interleave(each, dim=1)
            y = torch.arange(shape.n_way).repeat_interleave(each).repeat(n_tasks, 1)
            return Examples(x + 0.3 * torch.randn(x.shape, generator=generator), y)

        return Episode(examples(shape.k_shot), examples(shape.n_query), classes)

    def sizes(self, shape):
        return super().sizes(shape) | {"n_train_classes": 7}


def last_weights(folder):
    return torch.load(f"{folder}/checkpoints/last.ckpt", weights_only=True)["state_dict"]
