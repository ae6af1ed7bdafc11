"""An audit that has passed is reused only for the same code and sizes, and reusing it changes no result."""

import itertools

import pytest
from toys import SINUSOID, read_results

from meta_exp.engines import choose
from meta_exp.jobs import build
from meta_exp.learners import MLP


class OwnNetwork(MLP):
    pass


@pytest.fixture
def run(meta_train, monkeypatch, tmp_path):
    """Returns a run's results, and whether it took finite differences."""
    monkeypatch.setenv("META_EXP_CACHE", str(tmp_path / "cache"))
    checks, numbers, check = [], itertools.count(), choose.check_differences
    monkeypatch.setattr(choose, "check_differences", lambda bench: checks.append(bench) or check(bench))

    def run(*words):
        checks.clear()
        folder = f"run{next(numbers)}"
        assert meta_train(*SINUSOID, "logger=none", *words, f"hydra.run.dir={folder}") == 0
        return read_results(folder), bool(checks)

    return run


@pytest.mark.parametrize("engine", ["vmap", pytest.param("compile", marks=pytest.mark.slow)])
def test_a_reused_audit_gives_the_same_run(run, engine):
    (first, checked), (second, checked_again) = run(f"engine={engine}"), run(f"engine={engine}")
    assert (checked, checked_again) == (True, False)
    assert second["audit"] == first["audit"] | {"from_cache": True}
    assert (second["test"], second["engine"]) == (first["test"], engine)


def test_only_what_cannot_change_the_audit_may_differ(run, monkeypatch):
    run()
    assert not run("seed=1", "meta_lr=0.1")[1]
    for change in ("algorithm.inner_steps=2", "train_n_query=3", "adapt_layers=[head]", "learner.hidden=[5]"):
        assert run(change)[1], change
    monkeypatch.setattr(build, "identify_package", lambda: {"meta_exp": "edited"})
    assert run()[1]


def test_an_engine_is_not_vouched_for_by_another(run):
    run("engine=loop")
    assert run("engine=vmap")[0]["audit"]["compared_with"] == "loop"


def test_a_users_code_is_audited_in_every_run(run, monkeypatch):
    monkeypatch.setattr("meta_exp.learners.MLP", OwnNetwork)
    assert [run()[1], run()[1]] == [True, True]


def test_a_users_function_is_audited_in_every_run_though_its_layers_are_built_in(run, tmp_path):
    (tmp_path / "factory.py").write_text("import torch\n\ndef make():\n    return torch.nn.Linear(1, 1)\n")
    assert [run("learner=custom", "learner._target_=factory.make")[1] for _ in range(2)] == [True, True]


def test_a_doubt_and_a_damaged_receipt_are_checked_again(run, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(choose, "check_differences", lambda bench: "It couldn't be checked.")
        assert run()[0]["findings"]
    results, checked = run()
    assert (results["findings"], checked) == ([], True)
    for receipt in (tmp_path / "cache" / "audits").iterdir():
        receipt.write_text('{"compared')
    assert run()[1]
