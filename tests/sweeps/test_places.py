"""How many trials this machine runs at once, and what each is given. The trials here compute nothing."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps import places
from meta_exp.sweeps.trials import Trial

CPU, GPU, PAIR, ALL_GPUS = ("cpu", 1), ("auto", 1), ("gpu", 2), ("auto", None)


def trial(device, name=""):
    return Trial(name, RunFolder(Path(name)), {"device": dict(zip(("kind", "processes"), device, strict=True))})


@pytest.fixture
def machine(monkeypatch):
    def make(cores, gpus=0, gigabytes=100, parallel=None, n_trials=100):
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        monkeypatch.setattr(places, "cpu_count", lambda: cores)
        monkeypatch.setattr(places, "visible_gpus", lambda: list("abcd"[:gpus]))
        monkeypatch.setattr(places.psutil, "virtual_memory", lambda: SimpleNamespace(available=int(gigabytes * 2**30)))
        return places.ThisMachine(n_trials, parallel)

    return make


@pytest.mark.parametrize(
    ("size", "devices", "expected"),
    [
        ({"cores": 3}, [CPU] * 9, ["", "", ""]),
        ({"cores": 3, "parallel": 5}, [CPU] * 9, [""] * 5),
        ({"cores": 8, "gigabytes": 1}, [CPU] * 9, ["", ""]),
        ({"cores": 8, "gigabytes": 0}, [CPU] * 9, [""]),
        ({"cores": 5}, [ALL_GPUS] * 9, ["", ""]),
        ({"cores": 8, "gpus": 2}, [GPU] * 9, ["a", "b"]),
        ({"cores": 8, "gpus": 2, "parallel": 3}, [GPU] * 9, ["a", "b", "a"]),
        ({"cores": 8, "gpus": 4, "parallel": 8}, [PAIR] * 9, ["ab", "cd"]),
        ({"cores": 8, "gpus": 4, "parallel": 8}, [ALL_GPUS] * 9, ["abcd"]),
        ({"cores": 8, "gpus": 3, "parallel": 8}, [PAIR, GPU, GPU, PAIR], ["ab", "c", "c"]),
    ],
)
def test_trials_stay_within_the_cores_the_memory_and_the_gpus(machine, monkeypatch, size, devices, expected):
    monkeypatch.setattr(places, "Child", lambda work: object())
    place = machine(**size)
    for each in map(trial, devices):
        if place.has_room(each):
            place.start(SimpleNamespace(trial=each))
    assert ["".join(gpus) for _, gpus in place.running.values()] == expected
    assert len(set(devices)) > 1 or place.at_once(trial(devices[0])) == len(expected)


def test_a_trials_threads_follow_from_the_sweeps_size_and_not_from_parallel(machine, monkeypatch):
    assert {machine(16, n_trials=3, parallel=parallel).threads for parallel in (None, 1, 2, 32)} == {5}
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    place = places.ThisMachine(100, None)
    assert (place.threads, place.at_once(trial(CPU))) == (4, 4)


@dataclass
class Crowded:
    """The second is killed while the first runs, as the system does when memory runs out."""

    trial: Trial

    def __call__(self):
        print(os.environ["CUDA_VISIBLE_DEVICES"], torch.get_num_threads())
        if self.trial.name == "second" and not Path("first has ended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        while not Path("go on").exists():
            time.sleep(0.01)
        Path("first has ended").touch()


@pytest.mark.slow
def test_a_trial_that_is_killed_in_a_crowd_goes_on_when_fewer_run(machine, meta_train, caplog, monkeypatch):
    monkeypatch.setattr(places.log, "propagate", True)
    caplog.set_level("INFO", "meta_exp")
    place, ended = machine(cores=2, gpus=2), []
    for name in ("first", "second"):
        place.start(Crowded(trial(GPU, name)))
    while not place.postponed:
        assert place.wait(1) == []
    Path("go on").touch()
    while len(ended) < 2:
        ended += [(each.name, problem) for each, problem in place.wait(1)]
    assert ended == [("first", None), ("second", None)]
    assert {"first: a 1", "second: b 1", "second: a 1"} <= set(caplog.messages)
