"""The work on one case. A job can be pickled, so any process can do it."""

from dataclasses import dataclass
from pathlib import Path

from atriumseg.analysis.options import GEOMETRY_OPTIONS, Options, parse_reset
from atriumseg.datasets.cases import Case, DatasetItem
from atriumseg.io.read import hash_source
from atriumseg.store.plan import CaseRequest, UpdatePlan
from atriumseg.store.sources import MaskCase, ReadOptions, ScanCase


@dataclass(frozen=True)
class CaseJob[AnyCase: ScanCase | MaskCase]:
    """`options` and `read_options` are the run's, and `exclusion` is the case's exclusion mask."""

    case: AnyCase
    options: Options
    read_options: ReadOptions
    exclusion: Path | None = None

    def build_request(self) -> CaseRequest:
        values = self.options.get_given_values() | self.read_options.get_given_values()
        if self.exclusion:
            values["exclude"] = hash_source(self.exclusion)
        return CaseRequest(values, parse_reset(self.options.reset or ()), self.exclusion)


@dataclass(frozen=True, kw_only=True)
class PredictionJob(CaseJob[ScanCase]):
    """A job whose `plan`, which holds the previous record, is to predict the mask."""

    plan: UpdatePlan
    fingerprint: str

    @property
    def has_stored_geometry(self) -> bool:
        """Whether the case has stored a spacing or an orientation that the run does not give."""
        given = self.read_options.get_given_values()
        return any(self.plan.values.get(name) != given.get(name) for name in GEOMETRY_OPTIONS)

    def to_item(self) -> DatasetItem:
        """The item's `read_options`, if it has any, replace those of the loading transform."""
        item = Case(self.case.name, self.case.source).to_item()
        if self.has_stored_geometry:
            item["read_options"] = ReadOptions.from_values(self.plan.values)
        return item
