"""One training run from scratch, and its predictions for held-out scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from atriumseg.datasets.cases import LabelledCase
from atriumseg.evaluation.study import Study
from atriumseg.inference.preprocessing import LoadScand
from atriumseg.io.write import MASK_NAMES
from atriumseg.support import workflow
from atriumseg.support.errors import CasesFailedError, get_root_cause
from atriumseg.weights.storage import load_tensors

INFERENCE_SETTINGS = ("dataset_dir", "spacing", "orientation", "device", "precision")


@dataclass(frozen=True)
class Trial:
    directory: Path

    @property
    def predictions(self) -> Path:
        return self.directory / "predictions"

    @property
    def started(self) -> bool:
        return (self.directory / "checkpoint.pt").exists()

    @property
    def finished(self) -> bool:
        return (self.predictions / "results.csv").exists()

    def run(
        self,
        train: Sequence[LabelledCase],
        test: Sequence[LabelledCase],
        settings: Mapping[str, Any],
        preset: str | None,
    ) -> None:
        """Train or resume, then segment `test`. The weights are selected on a subset of `train`."""
        workflow.run_workflow("train", {**settings, "output_dir": self.directory}, preset, train)
        shared = {key: settings.get(key) for key in INFERENCE_SETTINGS}
        paths = {"weights": self.directory, "output_dir": self.predictions}
        try:
            workflow.run_workflow("inference", shared | paths, cases=test)
        except Exception as error:
            # A failed case is scored as a miss.
            if not isinstance(get_root_cause(error), CasesFailedError):
                raise

    def find_masks(self, cases: Sequence[LabelledCase]) -> dict[str, Path]:
        paths = (self.predictions / case.name / name for case in cases for name in MASK_NAMES)
        return {path.parent.name: path for path in paths if path.exists()}

    def read_cost(self) -> dict[str, float]:
        budget = load_tensors(self.directory / "checkpoint.pt")["budget"]
        return {"steps": budget["step"], "minutes": budget["seconds"] / 60}


def build_study(
    cases: Sequence[LabelledCase],
    masks: Mapping[str, Mapping[str, Path]],
    settings: Mapping[str, Any],
) -> Study:
    labels = {case.name: case.label for case in cases}
    scans = {case.name: case.image for case in cases}
    return Study(labels, masks, scans, *map(settings.get, ("spacing", "label", "orientation")))


def build_loader(settings: Mapping[str, Any]) -> LoadScand:
    return LoadScand(
        settings.get("spacing"), settings.get("label"), True, settings.get("orientation")
    )
