"""Tasks that worker processes can import."""

import multiprocessing
import os
import time


def record_process(directory, item):
    """Return `item` squared and the process ID. The main process waits until a worker has run."""
    if multiprocessing.parent_process():
        (directory / f"worker_{os.getpid()}").touch()
    while not any(directory.glob("worker_*")):
        time.sleep(0.01)
    return item**2, os.getpid()


def kill_first_worker(directory, item):
    """Kill the first worker that gets an item. The main process waits for its replacement."""
    marker = directory / "killed"
    if multiprocessing.parent_process() and not marker.exists():
        marker.write_text(str(item))
        os._exit(1)
    return record_process(directory, item)


def block_forever(directory, item):
    record_process(directory, item)
    time.sleep(3600)


class UnloadableTask:
    """A worker fails to unpickle it. In the main process, it waits until `is_ready` is true."""

    def __init__(self, is_ready):
        self.is_ready = is_ready

    def __reduce__(self):
        return int, ("no number",)

    def __call__(self, item):
        deadline = time.monotonic() + 60
        while not self.is_ready() and time.monotonic() < deadline:
            time.sleep(0.01)
        return os.getpid()
