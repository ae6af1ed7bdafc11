"""The loop that keeps a place busy, on a clock of its own."""

from pathlib import Path

from omegaconf import OmegaConf

from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps import schedule
from meta_exp.sweeps.trials import Trial


class TwoCores:
    def __init__(self):
        self.now, self.running, self.starts = 0, [], {}

    def has_room(self, trial):
        return len(self.running) < 2

    def start(self, work):
        self.starts[work.trial.name] = self.now
        self.running.append((self.now + work.trial.config["seconds"], work.trial.name, work.trial))

    def wait(self, seconds):
        self.running.sort()
        self.now, _, trial = self.running.pop(0)
        return [(trial, None)]

    def close(self):
        pass


def test_a_course_waits_only_for_its_own_trials_and_begins_when_there_is_room(monkeypatch):
    monkeypatch.setattr(schedule, "announce", lambda trial: None)
    monkeypatch.setattr(schedule, "settle", lambda trial, problem: None)
    place, begun = TwoCores(), []

    def course(*lists):
        begun.append(place.now)
        for seconds in lists:
            yield [
                Trial(name, RunFolder(Path(name)), {"seconds": each, "pretrain": None})
                for name, each in seconds.items()
            ]

    courses = [course({"slow": 10}), course({"a": 1, "b": 2}, {}, {"c": 1}), course(), course({"d": 1})]
    schedule.run_courses(courses, place, OmegaConf.create({"hydra": {"sweep": {"dir": "nowhere"}}}))
    assert place.starts == {"slow": 0, "a": 0, "b": 1, "c": 3, "d": 4}
    assert begun == [0, 0, 4, 4]
