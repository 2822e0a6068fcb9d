"""The wall map's protocol. The command line imports this module, so it must not import NumPy."""

from dataclasses import dataclass, fields, replace
from typing import Any

from atriumseg.support.errors import UsageError, check_number

# The IIR thresholds of fibrosis and dense scar. Every protocol includes both.
STANDARD_RATIOS = (1.2, 1.32)
PROJECTIONS = ("max", "mean")
CORRECTIONS = ("shading", "noise", "neighbours")
OMITTABLE_REGIONS = ("appendage",)


@dataclass(frozen=True)
class EnhancementThreshold:
    """The wall is enhanced where its image intensity ratio exceeds `iir`.

    `key` names the measurement that holds the enhanced percentage of the area.
    """

    key: str
    label: str
    iir: float


def build_ratio_threshold(ratio: float) -> EnhancementThreshold:
    key = f"iir_above_{ratio:g}_percent".replace(".", "_")
    return EnhancementThreshold(key, f"IIR > {ratio:g}", ratio)


def build_sd_threshold(sd_count: float, relative_sd: float) -> EnhancementThreshold:
    """Return the threshold `sd_count` times the blood's `relative_sd` above a ratio of 1."""
    key = f"above_{sd_count:g}_sd_percent".replace(".", "_")
    return EnhancementThreshold(key, f"Blood + {sd_count:g} SD", 1 + sd_count * relative_sd)


STANDARD_THRESHOLDS = tuple(map(build_ratio_threshold, STANDARD_RATIOS))


@dataclass(frozen=True)
class WallProtocol:
    """The settings of a wall map. The field names are the stored keys of `wall_rule`.

    `sd` is in standard deviations above the blood's mean. `depth_mm` is positive outward.
    """

    thresholds: tuple[float, ...] = STANDARD_RATIOS
    sd: tuple[float, ...] = ()
    depth_mm: tuple[float, ...] = (-1.0, 3.0)
    projection: str = "max"
    corrections: tuple[str, ...] = CORRECTIONS
    omitted: tuple[str, ...] = ()

    @classmethod
    def from_record(cls, recorded: dict[str, Any]) -> WallProtocol:
        """Return the protocol of a stored `wall_rule`. Absent keys take their defaults."""
        values = {field.name: recorded.get(field.name, field.default) for field in fields(cls)}
        settings: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
        }
        return cls(**settings)

    def build_thresholds(self, relative_sd: float) -> list[EnhancementThreshold]:
        """Return all thresholds, for blood whose coefficient of variation is `relative_sd`."""
        return [
            *map(build_ratio_threshold, self.thresholds),
            *(build_sd_threshold(n, relative_sd) for n in self.sd),
        ]

    @property
    def method(self) -> str:
        """The settings that determine the ratio. Stored as `wall_method`, and compared as text."""
        inner, outer = self.depth_mm
        corrections = " + ".join(self.corrections)
        corrected = f"corrected for {corrections}" if corrections else "uncorrected"
        omissions = "".join(f"; without the {region}" for region in self.omitted)
        return f"{self.projection} from {inner:g} to {outer:g} mm; {corrected}{omissions}"

    @property
    def name(self) -> str | None:
        """The key in NAMED_PROTOCOLS of the protocol that gives each vertex the same ratio."""
        method = replace(self, omitted=()).method
        return next(
            (name for name, named in NAMED_PROTOCOLS.items() if named.method == method), None
        )


# docs/wall.md gives the sources, none of which applies a correction.
NAMED_PROTOCOLS = {
    "default": WallProtocol(),
    "cemrgapp": WallProtocol(sd=(2.3, 3.3), corrections=()),
    "khurram": WallProtocol((*STANDARD_RATIOS, 0.97, 1.61), (), (0.0, 2.0), "mean", ()),
    "mid-wall": WallProtocol(depth_mm=(1.0, 1.0), projection="mean", corrections=()),
}


def convert_to_list(value: Any) -> list[Any]:
    """Return the items of a list or tuple, [] for None, and otherwise [`value`]."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def parse_numbers(name: str, values: Any, low: float, high: float) -> list[float]:
    """Return `values` as a list of floats, or raise UsageError if one is outside [low, high]."""
    for value in convert_to_list(values):
        check_number(name, value, low, high)
    return [round(float(value), 4) for value in convert_to_list(values)]


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Raise UsageError unless `value`, which the message calls `name`, is in `choices`."""
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def parse_protocol(
    thresholds: Any = None,
    sd: Any = None,
    depth: Any = None,
    projection: Any = None,
    skip: Any = None,
    omit: Any = None,
    protocol: Any = None,
) -> WallProtocol | None:
    """Validate the user's `wall_` settings. Return None if all of them are None.

    The other settings add to the thresholds of the named `protocol`, and override the rest of it.
    """
    if all(value is None for value in (thresholds, sd, depth, projection, skip, omit, protocol)):
        return None
    protocol = "default" if protocol is None else protocol
    check_choice("the wall's protocol", protocol, tuple(NAMED_PROTOCOLS))
    base = NAMED_PROTOCOLS[protocol]
    ratios = parse_numbers("a wall threshold, as a ratio to the blood,", thresholds, 0.1, 10)
    sd_counts = parse_numbers("the wall's count of standard deviations", sd, 0, 20)
    depth = base.depth_mm if depth is None else depth
    depth_mm = parse_numbers("a wall depth in millimetres", depth, -5, 10)
    if len(depth_mm) != 2 or depth_mm[0] > depth_mm[1]:
        raise UsageError(
            "the wall depth must be two numbers, the inner and then the outer, such as -1 3"
        )
    projection = base.projection if projection is None else projection
    check_choice("the wall's projection", projection, PROJECTIONS)
    for name in convert_to_list(skip):
        check_choice("a correction to skip", name, CORRECTIONS)
    for name in convert_to_list(omit):
        check_choice("a region to omit from the wall", name, OMITTABLE_REGIONS)
    corrections = base.corrections if skip is None else CORRECTIONS
    return WallProtocol(
        (*STANDARD_RATIOS, *sorted({*ratios, *base.thresholds} - set(STANDARD_RATIOS))),
        tuple(sorted({*sd_counts, *base.sd})),
        tuple(depth_mm),
        projection,
        tuple(name for name in corrections if name not in convert_to_list(skip)),
        tuple(name for name in OMITTABLE_REGIONS if name in convert_to_list(omit)),
    )
