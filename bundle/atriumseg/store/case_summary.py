"""A case as the tables and the pages show it."""

from dataclasses import asdict, dataclass
from typing import Any

from atriumseg.report.review_format import NO_MASK
from atriumseg.store.record_schema import CaseRecord
from atriumseg.store.review import ReviewEntry


@dataclass(frozen=True)
class CaseSummary:
    """`record` includes the diagnostics about the output directory's current state.

    `is_edited` is true if the case has an unmeasured mask, and `mask_hash` identifies the measured
    one. `review` is the case's row in review.csv, if it has one. Times are Unix times of files.
    """

    record: CaseRecord
    is_edited: bool = False
    mask_hash: str = NO_MASK
    mask_time_ms: float = 0
    review: ReviewEntry | None = None
    review_time_ms: float = 0

    @property
    def verdict(self) -> str:
        """The user's verdict, marked if it does not apply to the current mask."""
        if not (self.review and (verdict := self.review.verdict)):
            return ""
        accepts_no_mask = verdict == "accept" and self.mask_hash == NO_MASK
        is_outdated = self.is_edited or self.review.mask != self.mask_hash or accepts_no_mask
        return f"{verdict} (out of date)" if is_outdated else verdict

    @property
    def is_rejected(self) -> bool:
        return "reject" in self.verdict

    @property
    def has_reliable_wall_map(self) -> bool:
        """Whether the wall map is current, and is accepted or has no warning or rejection."""
        record = self.record
        is_valid = self.verdict == "accept" or not (record.wall_warnings or self.is_rejected)
        return is_valid and record.measurements.get("mean_iir") is not None and not self.is_edited

    def to_row(self) -> dict[str, Any]:
        """Return the record under its stored keys, with the review, for a table or a template."""
        return self.record.to_json() | {
            "edited": self.is_edited,
            "mask": self.mask_hash,
            "mask_time_ms": self.mask_time_ms,
            "review": asdict(self.review) if self.review else None,
            "review_time_ms": self.review_time_ms,
            "verdict": self.verdict,
            "note": self.review.note if self.review else "",
        }
