"""The cache of compiled kernels, and older compilers."""

import shutil
from pathlib import Path

import pytest

from meta_exp.engines.cpu.toolchain import load_library

pytestmark = pytest.mark.slow

SOURCE = 'extern "C" int answer() { return 1000 * logistic(choose(true, 1.f, 2.f)); }'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("META_EXP_CACHE", str(tmp_path / "built"))


@pytest.mark.parametrize(
    "damage",
    [lambda code: code[: len(code) // 4], lambda code: code[:1000].ljust(len(code), b"\0")],
    ids=["cut", "zeroed"],
)
def test_a_damaged_kernel_is_built_again(tmp_path, monkeypatch, damage):
    load_library(SOURCE)
    # The process keeps what it has loaded, so the damage goes into a copy of the cache.
    copy = Path(shutil.copytree(tmp_path / "built", tmp_path / "copy"))
    monkeypatch.setenv("META_EXP_CACHE", str(copy))
    (library,) = copy.glob("compiled/*.so")
    library.write_bytes(damage(library.read_bytes()))
    assert load_library(SOURCE).answer() == 731  # 1 / (1 + 1/e)


def test_the_kernels_need_no_builtin_that_gcc_9_lacks(monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-D__builtin_bit_cast=is_not_in_gcc_9")
    assert load_library(SOURCE).answer() == 731
