"""What a `Learner` changes in torch lasts as long as any thread needs it, and no longer."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
import torch.utils.checkpoint
from torch import nn

from meta_exp import Learner
from meta_exp.core.layers import recurrent


def switches():
    names = vars(torch.utils.checkpoint)
    backends = torch.backends.cudnn.enabled, torch.backends.cuda.flash_sdp_enabled()
    return *backends, names["CheckpointFunction"], names["_checkpoint_hook"]


def runs_of_a_checkpointed_block(reentrant):
    runs, x = [], torch.ones(1, requires_grad=True)
    torch.utils.checkpoint.checkpoint(lambda x: runs.append(1) or x.sin(), x, use_reentrant=reentrant).backward()
    return len(runs)


class Calling(nn.Linear):
    """Calls a function in the place of a recurrent layer."""

    def forward(self, x):
        recurrent(self.function)
        return x


@contextmanager
def in_a_learner(afterwards=lambda: None):
    """Another thread is inside a learner until the test leaves this block, and then calls `afterwards` in there."""
    entered, may_leave, network = threading.Event(), threading.Event(), Calling(1, 1)
    network.function = lambda: (entered.set(), may_leave.wait(), afterwards())
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(Learner(network), {}, torch.ones(1, 1))
        assert entered.wait(600)
        try:
            yield
        finally:
            may_leave.set()
        call.result()


@pytest.mark.parametrize("reentrant", [True, False])
def test_threads_that_overlap_keep_their_switches_and_spare_other_threads(reentrant):
    before, seen = switches(), []
    first = in_a_learner()
    first.__enter__()
    with in_a_learner(lambda: seen.extend([*switches()[:2], runs_of_a_checkpointed_block(reentrant)])):
        assert runs_of_a_checkpointed_block(reentrant) == 2
        first.__exit__(None, None, None)
    assert seen == [False, False, 1]
    assert switches() == before
