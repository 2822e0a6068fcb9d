"""Save checkpoints during a run, and resume from them."""

import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ignite.engine import Engine, Events
from monai.transforms import Compose

from atriumseg.datasets.cases import DatasetItem
from atriumseg.io.read import hash_source
from atriumseg.support import parallel
from atriumseg.support.errors import UsageError
from atriumseg.support.files import hash_file
from atriumseg.support.transforms import get_transform_settings
from atriumseg.training.history import History
from atriumseg.training.objective import DeepSupervisionLoss
from atriumseg.training.run import Run
from atriumseg.weights.description import build_overlay
from atriumseg.weights.storage import load_tensors, save_tensors

logger = logging.getLogger(__name__)
FORMAT = 1
# With `resume`, any other setting may change.
FIXED_SETTINGS = ("seed", "scans", "segmenter", "locator", "crop_centre")


def hash_cases(cases: Sequence[DatasetItem]) -> str:
    digests = [hash_source(case[key]) for case in cases for key in ("image", "label")]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def format_changed_settings(
    keys: Sequence[str], saved: Mapping[str, Any], requested: Mapping[str, Any]
) -> str:
    """List `keys` for a message, with both values where they are numbers or booleans."""
    return ", ".join(
        f"{key} (saved {saved.get(key)}, requested {requested[key]})"
        if isinstance(requested[key], int | float)
        else key
        for key in keys
    )


class CheckpointHandler:
    """An identical command resumes automatically. Changed settings require `resume`."""

    def __init__(
        self,
        run: Run,
        history: History,
        cases: Sequence[DatasetItem],
        crop_centre: str,
        settings: dict[str, Any],
        objective: DeepSupervisionLoss,
        preprocessing: Compose,
        resume: bool = False,
        seconds: float = 20,
    ) -> None:
        if resume and not run.checkpoint.exists():
            raise UsageError(f"{run.checkpoint}: there is no checkpoint to resume from")
        self.run = run
        self.history = history
        self.crop_centre = crop_centre
        budget = history.budget
        self.settings = settings | {
            "seed": run.seed,
            "scans": hash_cases(cases),
            "starting weights": run.start and hash_file(run.start),
            "steps": budget.steps,
            "minutes": budget.minutes,
            "learning_rate": history.schedule.learning_rate,
            "processes": parallel.get_world_size(),
            "objective": [str(objective.loss), objective.weights, objective.l2],
            "preprocessing": get_transform_settings(preprocessing),
        }
        self.resume = resume
        self.seconds = seconds
        self.saved_at = -float("inf")

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self.load)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self.save)

    def get_stateful_objects(self, engine: Any) -> dict[str, Any]:
        return {
            "network": engine.network,
            "optimizer": engine.optimizer,
            "budget": self.history.budget,
            "history": self.history,
        }

    def load(self, engine: Any) -> None:
        self.settings |= build_overlay(engine.network, self.crop_centre)
        path, budget = self.run.checkpoint, self.history.budget
        if not path.exists():
            return
        saved = load_tensors(path)
        if saved.get("format") != FORMAT:
            raise UsageError(f"{path}: is not a checkpoint that this version of atriumseg wrote")
        saved_settings = {"teachers": None} | saved["settings"]
        if self.resume and budget.steps is None and budget.minutes is None:
            budget.steps, budget.minutes = saved_settings["steps"], saved_settings["minutes"]
            self.settings |= {"steps": budget.steps, "minutes": budget.minutes}
        if self.resume and self.run.start is None and saved_settings["starting weights"]:
            raise UsageError(f"{path}: is from fine-tuning, so resume it with --finetune")
        if self.resume and saved_settings["teachers"] and not self.settings["teachers"]:
            raise UsageError(f"{path}: is from distilling, so resume it with --teachers")
        # A setting that an earlier release did not record counts as unchanged.
        changed = [
            key for key, value in self.settings.items() if value != saved_settings.get(key, value)
        ]
        fixed = [key for key in changed if key in FIXED_SETTINGS]
        if fixed or (changed and not self.resume):
            advice = "choose another output directory" + ("" if fixed else ", or add --resume")
            changes = format_changed_settings(fixed or changed, saved_settings, self.settings)
            raise UsageError(f"{path}: the checkpoint differs in {changes}; {advice}")
        for name, stateful in self.get_stateful_objects(engine).items():
            stateful.load_state_dict(saved[name])
        self.settings["muon"] = bool(engine.optimizer.param_groups[0].get("orthogonal"))
        logger.info("Resuming after step %d.", budget.step)

    def save(self, engine: Engine) -> None:
        is_due = self.history.budget.is_exhausted or (
            "val_dice" in self.history.rows[-1] and not self.history.recent
        )
        if parallel.get_rank() == 0 and (
            is_due or time.monotonic() >= self.saved_at + self.seconds
        ):
            state = {
                name: stateful.state_dict()
                for name, stateful in self.get_stateful_objects(engine).items()
            }
            self.history.write()
            save_tensors(
                self.run.checkpoint, {"format": FORMAT, "settings": self.settings, **state}
            )
            self.saved_at = time.monotonic()
