"""The length of a training run."""

import logging
import time
from typing import Any

from ignite.engine import Engine, Events

from atriumseg.support import parallel
from atriumseg.support.errors import UsageError, check_number

logger = logging.getLogger(__name__)


class Budget:
    """Ends training after `steps` or `minutes`; with neither, after the trainer's `max_epochs`.

    The minutes count training and validation, and carry over when a run is resumed.
    """

    def __init__(self, steps: int | None, minutes: float | None) -> None:
        if steps is not None and minutes is not None:
            raise UsageError("give either steps or minutes, not both")
        if steps is not None:
            check_number("steps", steps, 1, integer=True)
        if minutes is not None:
            check_number("minutes", minutes, 0.001)
        self.steps = steps
        self.minutes = minutes
        self.step = 0
        self.seconds = 0.0
        self.clock: float | None = None

    @property
    def progress(self) -> float:
        if self.steps is not None:
            return self.step / self.steps
        return self.seconds / (60 * self.minutes) if self.minutes else 0.0

    @property
    def is_exhausted(self) -> bool:
        return self.progress >= 1

    def attach(self, engine: Engine) -> None:
        """Attach before other handlers, so that they see the updated step count."""
        engine.add_event_handler(Events.EPOCH_STARTED(once=1), self.start_run)
        engine.add_event_handler(Events.ITERATION_STARTED, self.start_clock)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self.count_step)

    def start_run(self, engine: Any) -> None:
        if self.steps is None and self.minutes is None:
            self.steps = engine.state.max_epochs * engine.state.epoch_length
        engine.state.max_epochs = 10**9
        if self.is_exhausted:
            logger.info("This run has already finished.")
            engine.terminate()
        else:
            length = f"{self.steps} steps" if self.steps else f"{self.minutes:g} minutes"
            logger.info("Training on %s for %s.", engine.state.device, length)

    def start_clock(self) -> None:
        self.clock = self.clock or time.monotonic()  # excludes loading the scans

    def count_step(self, engine: Engine) -> None:
        before, self.clock = self.clock or 0, time.monotonic()
        # Every rank uses rank 0's time, so that all stop at the same step.
        self.seconds = parallel.gather_values(self.seconds + self.clock - before)[0]
        self.step += 1
        if self.is_exhausted:
            engine.terminate()

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.seconds = state["step"], state["seconds"]
