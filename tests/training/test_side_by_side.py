import threading

import pytest
import torch

from forest_tables import curved
from softwood_training import BoundaryTreeClassifier
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest
from softwood_training.running import devices
from softwood_training.running.devices import Work


def test_the_number_of_threads_does_not_change_the_model(monkeypatch):
    checksums, before = set(), torch.get_num_threads()
    try:
        for threads in (1, 3):
            monkeypatch.setattr(devices, "available_threads", lambda threads=threads: threads)
            torch.set_num_threads(threads)
            checksums.add(train_forest(curved("two", 200), None, ForestSettings(epochs=3)).checksum)
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert len(checksums) == 1


def test_works_run_at_once_and_an_error_stops_the_others():
    meeting = threading.Barrier(2, timeout=60)

    def work(fails):
        meeting.wait()
        while not fails:
            yield 0.5
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        devices.side_by_side([Work(work(False)), Work(work(True))], 2, iter)


def test_three_works_on_two_threads_end_together():
    meeting, log = threading.Barrier(2, timeout=60), []

    def work(name):
        for done in range(1, 21):
            meeting.wait()  # so a round that had no company would never end
            log.append(name)
            yield done / 20

    devices.side_by_side([Work(work(name)) for name in "abc"], 2, iter)
    assert sorted(log) == sorted("abc" * 20)


def test_effort_buys_members_and_steps():
    data, members = curved("two", 120), {}
    for effort in ("quick", "normal", "best"):
        bundle = train_forest(data, None, ForestSettings(effort=effort, epochs=1, depth=3))
        members[bundle.settings["effort"]] = len(bundle.details["members"])
    assert members == {"quick": 2, "normal": 4, "best": 16}
    quick = BoundaryTreeClassifier(effort="quick", width=16).fit(data.values, data.labels)
    assert quick.score(data.values, data.labels) > 0.85
