import pytest

from meta_exp.jobs import run


@pytest.fixture
def no_figures(monkeypatch):
    """They take longer than these runs."""
    monkeypatch.setattr(run, "_save_figures", lambda *_: None)
