"""A run's corrections come as one message, with their sizes, and small ones only as info."""

import logging
import os
import subprocess
import sys
import threading

import pytest

from trainfix import SILENT, Patch, releases
from trainfix.core import notices

DECLARING = """
from trainfix import SILENT, Patch, releases
patch = Patch("a", summary="s", cause="c", fix="f", symptoms=[SILENT], affects=releases("lib"),
              unpatched="it was wrong.")
"""


def declared(name):
    words = {"summary": "s", "cause": "c", "fix": "f", "unpatched": "it was wrong."}
    return Patch(name, symptoms=[SILENT], affects=releases("lib"), **words)


def logged(caplog):
    notices.flush()
    return [(record.levelname, record.getMessage()) for record in caplog.records]


def test_several_corrections_come_as_one_message(world, caplog):
    rows = declared("a")
    for by in (0.2, 0.3, 0.1):
        rows.trigger(by=by, of="the rows")
    declared("b").trigger()
    declared("c").trigger(by=-0.025)
    ((level, message),) = logged(caplog)
    assert level == "WARNING"
    assert message.startswith(
        "trainfix: a (by 30% of the rows), b and c (by 2.5% of the update) corrected this run."
    )
    rows.trigger(by=0.9)
    assert len(logged(caplog)) == 1


def test_a_small_correction_is_info_until_it_grows(world, caplog):
    caplog.set_level(logging.INFO, "trainfix")
    patch = declared("a")
    patch.trigger(by=0.002)
    patch.trigger(by=0.009)
    said = "trainfix: a corrected this run. Without trainfix, it was wrong. The difference is"
    assert logged(caplog) == [("INFO", f"{said} 0.2% of the update.")]
    patch.trigger(by=0.01)
    assert logged(caplog)[1:] == [("WARNING", f"{said} 1% of the update.")]


def test_a_job_that_never_ends_is_told_all_the_same(world, monkeypatch):
    told = threading.Event()
    notices.flush()
    monkeypatch.setattr(notices, "WAIT_SECONDS", 0)
    monkeypatch.setattr(notices, "warn", lambda message: told.set())
    declared("a").trigger()
    assert told.wait(60)


IN_WORKERS = """
import multiprocessing, sys, types
data = sys.modules["torch.utils.data"] = types.SimpleNamespace(get_worker_info=lambda: None)
def work():
    data.get_worker_info = lambda: "worker"
    patch.trigger()
for _ in range(3):
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(); worker.join()
"""
IN_A_FORK = """
import multiprocessing
child = multiprocessing.get_context("fork").Process(target=patch.trigger)
child.start(); child.join()
"""
IN_A_POOL = """
import multiprocessing, time
done = multiprocessing.Event()
def work():
    patch.trigger(); done.set(); time.sleep(60)
with multiprocessing.get_context("fork").Pool(1, work):
    done.wait()
"""
KILLED = f"""
import os, threading
from trainfix.core import notices
notices.WAIT_SECONDS = 0
{IN_WORKERS}
for thread in threading.enumerate()[1:]:
    thread.join()
os._exit(1)
"""
AFTER_ITS_RUN = """
import multiprocessing, sys, types
from trainfix.core import footing
data = sys.modules["torch.utils.data"] = types.SimpleNamespace(get_worker_info=lambda: None)
patch.footing, ended = footing.UPDATES, multiprocessing.Event()
def work():
    data.get_worker_info = lambda: "worker"
    ended.wait(); patch.corrects()
with footing.run():
    footing.resume(None)
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
ended.set(); worker.join()
"""


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("patch.trigger()", 1),
        ("patch.trigger(); raise SystemExit(3)", 1),
        ("patch.trigger(by=0.001)", 0),
        (IN_A_FORK, 1),
        (f"patch.trigger(){IN_A_FORK}", 1),
        (IN_WORKERS, 1),
        (IN_A_POOL, 1),
        (KILLED, 1),
        (AFTER_ITS_RUN, 0),
    ],
    ids=[
        *("exit", "error", "small", "fork", "before a fork", "data workers", "pool"),
        *("data workers of a job that is killed", "a worker that had the patch off"),
    ],
)
def test_a_process_says_it_once_before_it_ends(script, lines):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    ran = subprocess.run([sys.executable, "-c", DECLARING + script], env=env, capture_output=True)
    assert ran.stderr.decode().count("a corrected this run") == lines, ran.stderr
    assert b"Traceback" not in ran.stderr
