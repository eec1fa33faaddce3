"""The nodes' threads."""

import threading
import weakref
from types import SimpleNamespace

import pytest
from graph import DEADLINE

from hstr_ros import HstrError
from hstr_ros.nodes import worker
from hstr_ros.nodes.health import Faults


def test_a_step_that_raises_is_logged_and_the_worker_goes_on():
    lines, items = [], [1, 0]
    faults = Faults(SimpleNamespace(warning=lines.append))
    thread = worker.Worker(lambda: 1 / items.pop() > 1, lambda: faults.guard("a step"))
    for _ in range(2):
        thread.wake()
        thread.submit(bool).result(DEADLINE)
    thread.stop()
    assert not items and len(lines) == 1
    assert "Traceback" in lines[0] and "ZeroDivisionError" in lines[0]


def test_a_first_load_that_fails_is_raised_even_after_a_retry(monkeypatch):
    monkeypatch.setattr(worker, "RETRY", 0)

    def load():
        raise HstrError("no such weights")

    model = worker.ModelWorker(load)
    with pytest.raises(worker.Unavailable, match="did not load"):
        model.acquire(1, DEADLINE)
    with pytest.raises(HstrError, match="no such weights"):
        model.check_start()
    model.stop()
    assert model.reloads == 1


def test_a_model_that_was_replaced_is_freed():
    model, freed = worker.ModelWorker(threading.Event), threading.Event()
    weakref.finalize(model.acquire(1, DEADLINE), freed.set)
    for _ in range(worker.MAX_FAILURES):
        model.count(failed=True)
    assert freed.wait(DEADLINE)
    model.stop()


def test_a_hung_model_is_replaced_and_its_late_result_is_ignored(monkeypatch):
    monkeypatch.setattr(worker, "GIVE_UP", 0)
    model, woken = worker.ModelWorker(object), threading.Event()
    first = model.acquire(1, DEADLINE)
    for attempt in lambda: model.call(woken.wait, 0), lambda: model.acquire(0):
        with pytest.raises(worker.Unavailable, match="does not answer"):
            attempt()
    second = model.acquire(1, DEADLINE)
    woken.set()
    assert model.call(lambda: "new", DEADLINE) == "new"
    assert second is not first and model.model is second
    model.stop()
