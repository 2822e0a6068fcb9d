"""Distribute whole cases over this process and a number of worker processes."""

import logging
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import partial
from queue import Queue, ShutDown, SimpleQueue
from typing import Any

from atriumseg.support import parallel
from atriumseg.support.errors import AtriumsegError, check_number, format_error
from atriumseg.support.memory import get_available_bytes, reuse_freed_memory

logger = logging.getLogger(__name__)
# The peak memory of one process on a whole scan, with a margin.
BYTES_PER_JOB = 3 * 2**29
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
worker_task: Callable[[Any], Any]
type Importer = Callable[[], None] | None


class WorkerDiedError(AtriumsegError):
    """The process that was working on an item ended without a result."""


def count_usable_cores() -> int:
    return os.process_cpu_count() or 1


def choose_job_count(jobs: int | str, item_count: int, min_items_per_job: int) -> int:
    """Return the number of processes for `item_count` items. `jobs` is a number or "auto".

    "auto" is limited by the cores, the memory and `min_items_per_job`, which repays a start-up.
    """
    if jobs != "auto":
        check_number("jobs", jobs, 1, 1024, integer=True)
        return max(min(int(jobs), item_count), 1)
    limit = item_count // min_items_per_job
    if limit < 2 or parallel.get_world_size() > 1:
        return 1
    return max(min(limit, count_usable_cores(), get_available_bytes() // BYTES_PER_JOB), 1)


def count_threads_per_job(job_count: int) -> int:
    return max(count_usable_cores() // job_count, 1)


def exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def initialise_worker(pickled_task: bytes, thread_count: int, import_libraries: Importer) -> None:
    """Load the task in a new worker. Libraries read the thread limits when it imports them."""
    global worker_task
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(thread_count)))
    reuse_freed_memory()
    if import_libraries:
        import_libraries()
    worker_task = pickle.loads(pickled_task)


def run_worker_task(item: Any) -> Any:
    return worker_task(item)


class Worker(threading.Thread):
    """Feeds one process from `pending`, and restarts it if it dies.

    Each process has an executor of its own, because a death breaks the whole executor.
    """

    def __init__(
        self,
        initialise: Callable[[], None],
        pending: Queue[Any],
        finished: SimpleQueue[tuple[Any, Future[Any]]],
    ) -> None:
        super().__init__(daemon=True)
        self.initialise = initialise
        self.pending = pending
        self.finished = finished
        self.lock = threading.Lock()
        self.executor: ProcessPoolExecutor | None = None
        self.is_stopped = False

    def start_process(self) -> ProcessPoolExecutor:
        """Return an executor once its process is ready, so that no item waits for the imports."""
        with self.lock:
            if self.is_stopped:
                raise ShutDown
            context = multiprocessing.get_context("spawn")
            self.executor = ProcessPoolExecutor(1, context)
            ready = self.executor.submit(self.initialise)
        ready.result()
        return self.executor

    def run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):  # inherited, which covers the process's start-up
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            executor = self.start_process()
            while True:
                item = self.pending.get()
                future = self.run_item(executor, item)
                self.finished.put((item, future))
                if isinstance(future.exception(), WorkerDiedError):
                    executor = self.start_process()
        except ShutDown:
            pass  # no item is left
        except Exception as error:
            if not self.is_stopped:  # `stop` kills a process that is still starting
                logger.warning(
                    "A worker process failed to start, so the other processes do its cases: %s",
                    format_error(error),
                )

    def run_item(self, executor: ProcessPoolExecutor, item: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        try:
            outcome.set_result(executor.submit(run_worker_task, item).result())
        except BrokenExecutor:
            message = "its worker process ended abruptly; if memory ran out, lower --jobs"
            outcome.set_exception(WorkerDiedError(message))
        except Exception as error:
            outcome.set_exception(error)
        return outcome

    def stop(self) -> None:
        with self.lock:
            self.is_stopped = True
            if self.executor:
                self.executor.kill_workers()


def map_in_processes[Item, Value](
    task: Callable[[Item], Value],
    items: Sequence[Item],
    job_count: int,
    import_libraries: Importer = None,
) -> Generator[tuple[Item, Value | WorkerDiedError]]:
    """Yield each of `items` with `task(item)` in order of completion, using `job_count` processes.

    This process is one of them, and does all the work if `task` can't be pickled. An exception
    from `task` propagates. Closing the iterator kills the workers. A worker calls
    `import_libraries` before it unpickles `task`.
    """
    pending: Queue[Item] = Queue()
    finished: SimpleQueue[tuple[Item, Future[Value]]] = SimpleQueue()
    for item in items:
        pending.put(item)
    pending.shutdown()
    workers = []
    if job_count > 1:
        try:
            pickled_task = pickle.dumps(task)
        except pickle.PicklingError, TypeError, AttributeError:
            logger.info("Using one process, because a configured component can't be pickled.")
        else:
            thread_count = count_threads_per_job(job_count)
            initialise = partial(initialise_worker, pickled_task, thread_count, import_libraries)
            workers = [Worker(initialise, pending, finished) for _ in range(job_count - 1)]
    try:
        for worker in workers:
            worker.start()
        for _ in items:
            if finished.empty() and (local_items := take_item(pending)):
                yield local_items[0], task(local_items[0])
                continue
            item, future = finished.get()
            error = future.exception()
            yield item, error if isinstance(error, WorkerDiedError) else future.result()
    finally:
        pending.shutdown(immediate=True)
        for worker in workers:
            worker.stop()


def take_item[Item](pending: Queue[Item]) -> list[Item]:
    """Return a list with the next item of the shut-down queue `pending`, or an empty list."""
    try:
        return [pending.get()]
    except ShutDown:
        return []
