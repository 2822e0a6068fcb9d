"""Save a Python call's result by running the command's own update, without the network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from atriumseg.analysis.options import Options, merge_options, parse_reset
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.app.inputs import MaskArgument, MaskPath, ScanArgument
from atriumseg.datasets.cases import Case
from atriumseg.io.scan import Volume
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.from_masks import add_masks
from atriumseg.store.record_schema import CaseRecord
from atriumseg.store.runs import BatchRun, SegmentationRun
from atriumseg.store.sources import ReadOptions
from atriumseg.support.errors import AtriumsegError, CasesFailedError


class Saver(Protocol):
    def save(self, output_dir: Path, reference: Volume, **keywords: Any) -> Path:
        """Return the case's directory. `reference` is the result's; `keywords` are options."""


def finish_run(run: BatchRun[Any]) -> Path:
    """Write the tables, and return the directory of the run's one case, or raise its error."""
    ((name, outcome),) = run.outcomes.items()
    try:
        run.finish()
    except CasesFailedError:
        raise AtriumsegError(outcome.message) from None
    return run.output.path / name


def build_settings_error(case: str) -> AtriumsegError:
    return AtriumsegError(
        f"{case}: was not saved, since the case has another stored spacing, orientation, weights "
        'or exclude; give segment the same values, or discard them, as in reset=["spacing"]'
    )


@dataclass(frozen=True)
class PredictionSaver:
    """`model` and `settings` describe how `segmentation` was predicted."""

    image: ScanArgument
    read_options: ReadOptions
    options: Options
    model: dict[str, str]
    settings: Any
    segmentation: Segmentation

    def save(self, output_dir: Path, reference: Volume, **keywords: Any) -> Path:
        options = replace(self.options, **keywords)
        image = self.image.prepare_file(output_dir, reference)
        geometry = self.read_options.spacing_mm, self.read_options.orientation
        cases = [Case(image.case, image.source)]
        run = SegmentationRun(output_dir, cases, options, self.model, self.settings, *geometry)
        for name, job in run.plan_cases().items():
            if job.has_stored_geometry:
                raise build_settings_error(name)
            run.add_prediction(name, lambda: self.segmentation)
        directory = CaseDirectory(path := finish_run(run))
        if directory.is_user_edited:
            raise AtriumsegError(
                f"{path.name}: was not saved, since the case's mask was edited or supplied by the "
                "user; give another output_dir"
            )
        geometry_values = self.read_options.get_given_values()
        fingerprint = run.describe_input(run.cases[0]).compute_fingerprint(geometry_values)
        if directory.record.fingerprint != fingerprint:
            raise build_settings_error(path.name)
        return path


@dataclass(frozen=True)
class MaskSaver:
    mask: MaskArgument
    image: ScanArgument | None
    read_options: ReadOptions
    options: Options

    def save(self, output_dir: Path, reference: Volume, **keywords: Any) -> Path:
        options = replace(self.options, **keywords)
        mask = self.mask.store(output_dir)
        image = self.image and self.image.prepare_file(output_dir, reference).path
        return finish_run(add_masks(mask, output_dir, options, image, self.read_options))


@dataclass(frozen=True)
class StoredCaseSaver:
    """Saves the case at `path` as `surface` does from its mask, with the options of `record`."""

    path: Path
    mask: MaskPath
    record: CaseRecord
    exclusion: Path | None

    def save(self, output_dir: Path, reference: Volume, **keywords: Any) -> Path:
        label, options = self.record.source_label, Options()
        if self.path.parent == output_dir.resolve():  # the update adds to the stored options
            label = None
        else:
            given = Options(**keywords)
            reset = parse_reset(given.reset or ())
            values = merge_options(self.record.options, given.get_given_values(), reset)
            if "exclude" in values and self.exclusion is None:
                raise AtriumsegError(f"{self.path.name}: its exclusion mask's copy is missing")
            options = Options.from_values(values, self.exclusion if "exclude" in values else None)
            keywords |= {"format": options.formats}
        saver = MaskSaver(self.mask, None, ReadOptions(label=label), options)
        return saver.save(output_dir, reference, **keywords)
