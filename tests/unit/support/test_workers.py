"""Worker processes: their number, their deaths, and that none outlives its parent."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from atriumseg.support import progress, workers
from atriumseg.support.errors import UsageError
from atriumseg.support.workers import WorkerDiedError, choose_job_count, map_in_processes
from helpers import ROOT
from worker_tasks import UnloadableTask, kill_first_worker, record_process


@pytest.mark.parametrize(
    ("jobs", "item_count", "core_count", "gib", "expected"),
    [
        ("auto", 1, 16, 64, 1),
        ("auto", 19, 16, 64, 1),
        ("auto", 50, 16, 64, 5),
        ("auto", 500, 16, 64, 16),
        ("auto", 500, 16, 6, 4),
        ("auto", 500, 16, 1, 1),
        (8, 3, 2, 1, 3),
        (8, 0, 2, 1, 1),
    ],
)
def test_job_count_follows_limits(monkeypatch, jobs, item_count, core_count, gib, expected):
    monkeypatch.setattr(workers, "count_usable_cores", lambda: core_count)
    monkeypatch.setattr(workers, "get_available_bytes", lambda: gib * 2**30)
    assert choose_job_count(jobs, item_count, 10) == expected


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "many"])
def test_invalid_job_count_is_rejected(jobs):
    with pytest.raises(UsageError, match="jobs"):
        choose_job_count(jobs, 5, 1)


def test_each_item_is_processed_once_across_processes(tmp_path):
    results = list(map_in_processes(partial(record_process, tmp_path), range(30), 3))
    assert sorted((item, value[0]) for item, value in results) == [(n, n**2) for n in range(30)]
    assert os.getpid() in (process_ids := {value[1] for _, value in results})
    assert len(process_ids) > 1


def test_dead_worker_fails_only_its_item(tmp_path):
    results = dict(map_in_processes(partial(kill_first_worker, tmp_path), range(6), 2))
    assert isinstance(results.pop(int((tmp_path / "killed").read_text())), WorkerDiedError)
    assert [value[0] == item**2 for item, value in results.items()] == [True] * 5


def test_worker_that_fails_to_start_is_logged_and_takes_no_item(caplog):
    results = dict(map_in_processes(UnloadableTask(lambda: caplog.records), range(3), 2))
    assert results == dict.fromkeys(range(3), os.getpid())
    (record,) = caplog.records
    assert (record.levelname, record.args[0].startswith("ValueError")) == ("WARNING", True)


def test_unpicklable_task_runs_in_this_process():
    results = dict(map_in_processes(lambda item: os.getpid(), range(3), 2))
    assert results == dict.fromkeys(range(3), os.getpid())


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("is_interrupt", [True, False])
def test_no_worker_outlives_its_parent(tmp_path, is_interrupt):
    code = (
        "import functools, pathlib, signal, sys, worker_tasks\n"
        "from atriumseg.support import workers\n"
        # A shell starts background jobs, and so possibly pytest, with SIGINT ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "task = functools.partial(worker_tasks.block_forever, pathlib.Path(sys.argv[1]))\n"
        "try: list(workers.map_in_processes(task, range(3), 3))\n"
        "except KeyboardInterrupt: pass"
    )
    parent = subprocess.Popen(
        [sys.executable, "-c", code, tmp_path],
        cwd=ROOT / "tests/support",
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    while not any(tmp_path.glob("worker_*")):
        assert parent.poll() is None
        time.sleep(0.01)
    children = psutil.Process(parent.pid).children()
    assert len(children) >= 2
    if is_interrupt:
        os.killpg(parent.pid, signal.SIGINT)
    else:
        parent.kill()
    # The pipe closes only when every process that inherited it has exited.
    assert b"Traceback" not in parent.communicate(timeout=60)[1]


@pytest.mark.parametrize(
    ("is_terminal", "expected"), [(True, "[2/62, 3 min left]"), (False, "[2/62]")]
)
def test_remaining_time_is_shown_on_a_terminal(monkeypatch, is_terminal, expected):
    tracker, clock = progress.Progress(62), iter([10.0, 13.0])
    with monkeypatch.context() as patch:
        patch.setattr(progress.time, "monotonic", lambda: next(clock))
        patch.setattr(sys.stderr, "isatty", lambda: is_terminal)
        prefixes = tracker.advance(), tracker.advance()
    assert prefixes == ("[1/62]", expected)
