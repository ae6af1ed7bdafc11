import pytest
import torch
from torch import nn
from torch.testing import assert_close
from toys import SINUSOID, TINY, read_results

from meta_exp.training.optimizers import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_an_update_keeps_its_singular_vectors_and_levels_their_values(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(-4, -2.5, 8) @ right
    levelled = left.T @ orthogonalised(matrix) @ right.T
    assert_close(levelled, levelled.diag().diag(), rtol=0, atol=1e-3)
    assert levelled.diag().tolist() == pytest.approx([0.95] * 8, abs=0.3)


@pytest.mark.parametrize("rank", [1, 5, 64])
def test_an_update_is_that_of_the_plain_iteration_in_float64(rank):
    matrix = torch.randn(64, rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, 576)
    x = matrix.double() / matrix.norm()
    for _ in range(5):
        x = 3.4445 * x - 4.7750 * x @ x.T @ x + 2.0315 * x @ x.T @ x @ x.T @ x
    assert (orthogonalised(matrix) - x).norm() < 0.01 * x.norm()


def test_kernels_move_as_torchs_muon_moves_them_flattened():
    kernel, matrix, unreached = (nn.Parameter(torch.zeros(shape)) for shape in [(6, 2, 3, 3), (6, 18), (1, 1, 1, 1)])
    ours = Muon([kernel, unreached], lr=0.2, kernels=[kernel, unreached])
    theirs = torch.optim.Muon([matrix], lr=1.0, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * matrix.norm()  # theirs is in bfloat16
    assert not unreached.any()


@pytest.mark.slow
def test_a_continued_run_is_the_unbroken_one(meta_train):
    run = [*TINY, "dataset=custom", "dataset._target_=toys.Patterns", "learner.width=2", "algorithm=protonet"]
    run += ["engine=loop", "optimizer=muon", "schedule=constant", "logger=none", "stage=train"]
    assert meta_train(*run, "steps=4", "hydra.run.dir=unbroken") == 0
    assert meta_train(*run, "steps=2", "hydra.run.dir=continued") == meta_train("resume=continued", "steps=4") == 0
    assert read_results("continued")["steps_done"] == 4
    unbroken, continued = (
        torch.load(f"{folder}/checkpoints/last.ckpt", weights_only=True) for folder in ("unbroken", "continued")
    )
    assert_close(continued["state_dict"], unbroken["state_dict"], rtol=0, atol=0)


def test_a_learner_without_convolutions_is_refused(meta_train, capsys):
    assert meta_train(*SINUSOID, "optimizer=muon", "logger=none") == 2
    assert "Use optimizer=adam" in capsys.readouterr().err
