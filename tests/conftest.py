import os
import sys

import pytest
import shortcuts  # noqa: F401
import torch

from meta_exp import train


def pytest_collection_modifyitems(items):
    """Sweeps take longest, so they go first, and no worker ends up waiting for another's."""
    items.sort(key=lambda item: item.path.name != "test_sweeps.py")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test reads the developer's W&B account, reaches a real server, or writes to the user's cache."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
            patch.setenv(name, str(home / name.lower()))
        # The workers of one test run share their images and compiled code, so that each is made only once.
        shared = tmp_path_factory.getbasetemp().parent if "PYTEST_XDIST_WORKER" in os.environ else home
        patch.setenv("META_EXP_CACHE", str(shared / "meta_exp_cache"))
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("CXXFLAGS", "-O0")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # tests run side by side, and idle threads spin


@pytest.fixture
def meta_train(tmp_path, monkeypatch):
    """Runs a `meta-train` command line in this process, from `tmp_path`, and returns its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["meta-train", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            train.main()
        return stop.value.code

    return run


@pytest.fixture
def optimised(monkeypatch):
    """Most tests would only wait for the C++ optimiser, so it is off unless a test of the kernels asks for it."""
    monkeypatch.delenv("CXXFLAGS")
