"""The Ignite handler that turns the evaluator's output into a case's files."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from ignite.engine import Engine, Events

from atriumseg.inference.pipeline import build_segmentation
from atriumseg.store.runs import SegmentationRun


class WriteResults:
    """Analyses and writes each case in a thread, while the network processes the next one."""

    def __init__(self, run: SegmentationRun) -> None:
        self.run = run
        self.writer = ThreadPoolExecutor(1)
        self.pending_write: Future[None] | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)
        engine.add_event_handler(Events.COMPLETED, self.wait)

    def __call__(self, engine: Any) -> None:
        output = {key: value for key, value in engine.state.output.items() if key != "image"}
        self.wait()
        self.pending_write = self.writer.submit(
            self.run.add_prediction, output["case"], partial(build_segmentation, output)
        )

    def wait(self) -> None:
        if self.pending_write is not None:
            self.pending_write.result()
