import sys

import pytest

from meta_exp import predict


@pytest.fixture
def meta_predict(tmp_path, monkeypatch):
    """Runs a `meta-predict` command line in this process, from `tmp_path`, and returns its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["meta-predict", *map(str, arguments)])
        try:
            predict.main()
        except SystemExit as stop:
            return stop.code
        return 0

    return run
