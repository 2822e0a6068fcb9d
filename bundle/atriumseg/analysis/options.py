"""The options of a run, and how they combine with those that a case has stored."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from atriumseg.support.errors import UsageError, check_boolean, check_number
from atriumseg.support.paths import parse_input_paths
from atriumseg.wall.protocol import (
    CORRECTIONS,
    NAMED_PROTOCOLS,
    OMITTABLE_REGIONS,
    PROJECTIONS,
    WallProtocol,
    parse_protocol,
)

# JSON values by config id, as under `options` in result.json. An option that is off has no key.
OptionValues = dict[str, Any]

FORMATS = ("vtk", "vtp", "stl", "ply", "carp", "atrialmtk", "carto", "dicom-seg", "png")


def declare_option(description: str, *, cumulative: bool = False, **argument: Any) -> Any:
    """Return a field of `Options`, which is None unless given. `argument` is for argparse.

    The values of a `cumulative` option each name an output, so a rerun adds to the stored ones.
    """
    metadata = {"argument": {"help": description, **argument}, "cumulative": cumulative}
    return field(default=None, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The output options. Each field is a config id, a command-line option and a stored key."""

    format: Sequence[str] | str | None = declare_option(
        f"also write any of: {', '.join(FORMATS[1:])}", cumulative=True, nargs="+"
    )
    edge_length: float | None = declare_option(
        "remesh the surface evenly, for simulation", type=float, metavar="MM"
    )
    open: bool | None = declare_option(
        "also write the surface opened at the veins and the mitral valve", action="store_true"
    )
    wall_map: bool | None = declare_option(
        "map the image intensity ratio (LGE only)", action="store_true"
    )
    exclude: Any = declare_option(
        "leave this mask, or a directory's masks by case, out of the wall map",
        type=Path,
        metavar="MASK",
    )
    wall_protocol: str | None = declare_option(
        "a named set of the wall options below, which override it", choices=tuple(NAMED_PROTOCOLS)
    )
    wall_thresholds: Sequence[float] | float | None = declare_option(
        "also give the wall's percentages above these ratios, beside 1.2 and 1.32",
        cumulative=True,
        nargs="+",
        type=float,
        metavar="RATIO",
    )
    wall_sd: Sequence[float] | float | None = declare_option(
        "also give its percentages above the blood's mean + N standard deviations",
        cumulative=True,
        nargs="+",
        type=float,
        metavar="N",
    )
    wall_depth: Sequence[float] | None = declare_option(
        "where to sample the wall, in mm outward from the surface (default: -1 3)",
        nargs=2,
        type=float,
        metavar=("INNER", "OUTER"),
    )
    wall_projection: str | None = declare_option(
        "how the samples across the wall become one value (default: max)", choices=PROJECTIONS
    )
    wall_skip: Sequence[str] | str | None = declare_option(
        f"to match another protocol, don't correct for: {', '.join(CORRECTIONS)}",
        nargs="+",
        choices=CORRECTIONS,
        metavar="CORRECTION",
    )
    wall_omit: Sequence[str] | str | None = declare_option(
        "leave this region out of the wall's measurements", nargs="+", choices=OMITTABLE_REGIONS
    )
    reset: Sequence[str] | str | None = declare_option(
        "discard the values that cases have stored from earlier runs for these options, or for all",
        nargs="+",
        metavar="OPTION",
    )

    def __post_init__(self) -> None:
        if unknown := [name for name in self.formats if name not in FORMATS]:
            raise UsageError(f"unknown format '{unknown[0]}'; choose from {', '.join(FORMATS)}")
        if "dicom-seg" in self.formats and not find_spec("highdicom"):
            # highdicom declares pyjpegls, which has no wheel, and never imports it.
            raise UsageError(
                "the format dicom-seg needs highdicom: pip install --no-deps highdicom"
            )
        if self.edge_length is not None:
            check_number("the edge length in millimetres", self.edge_length, 0.2, 10)
        for name in ("wall_map", "open"):
            if (value := getattr(self, name)) is not None:
                check_boolean(name, value)
        parse_reset(self.reset or ())
        convert_values_to_protocol(self.wall_settings)
        if self.exclude is not None and not self.wall_map:
            raise UsageError("an exclusion mask applies only to the wall map; add --wall-map")
        if self.wall_settings and not self.wall_map:
            raise UsageError("the wall options apply only to the wall map; add --wall-map")
        if self.exclude is not None:
            object.__setattr__(self, "exclude", parse_input_paths("exclude", self.exclude)[0])

    @classmethod
    def from_values(cls, values: OptionValues, exclude: Path | None = None) -> Self:
        """Return the options of a case's stored `values`, which hold only a hash of `exclude`."""
        names = [n for n in OUTPUT_OPTIONS if values.get("wall_map") or n not in WALL_OPTIONS]
        arguments: OptionValues = values | {"exclude": exclude}
        return cls(**{name: arguments[name] for name in names if name in arguments})

    @cached_property
    def formats(self) -> list[str]:
        """The formats to write, which always include vtk."""
        return sorted({"vtk", *split_names(self.format or ())})

    @property
    def wall_settings(self) -> OptionValues:
        """The given options that define the wall protocol."""
        return {n: getattr(self, n) for n in PROTOCOL_OPTIONS if getattr(self, n) is not None}

    @cached_property
    def protocol(self) -> WallProtocol:
        return convert_values_to_protocol(self.wall_settings)

    def get_given_values(self) -> OptionValues:
        """Return the options that were given, other than `exclude`, which differs by case.

        A named wall protocol is returned as the options that it stands for.
        """
        values = {name: getattr(self, name) for name in OUTPUT_OPTIONS if name != "exclude"}
        values["format"] = [name for name in self.formats if name != "vtk"]
        normalised = convert_protocol_to_values(self.protocol)
        given = {n: value for n, value in values.items() if n not in PROTOCOL_OPTIONS and value}
        return given | {
            name: value
            for name, value in normalised.items()
            if self.wall_protocol or name in self.wall_settings
        }


OUTPUT_OPTIONS = tuple(option.name for option in fields(Options) if option.name != "reset")
CUMULATIVE_OPTIONS = tuple(
    option.name for option in fields(Options) if option.metadata["cumulative"]
)
WALL_OPTIONS = tuple(name for name in OUTPUT_OPTIONS if name.startswith(("wall_", "exclude")))
PROTOCOL_OPTIONS = tuple(name for name in WALL_OPTIONS if name not in ("wall_map", "exclude"))
GEOMETRY_OPTIONS = ("spacing", "orientation")
STORED_OPTIONS = (*OUTPUT_OPTIONS, *GEOMETRY_OPTIONS, "label")
RESETTABLE_OPTIONS = ("all", *STORED_OPTIONS, "weights")


def split_names(names: Sequence[str] | str) -> list[str]:
    """Return the lower-case names in a string or a list, whose items may hold commas."""
    items = names if isinstance(names, list | tuple) else [names]
    return [name for item in items for name in str(item).lower().split(",")]


def parse_reset(names: Sequence[str] | str) -> frozenset[str]:
    """Return the config ids that `--reset` names. `wall-map` includes every wall option."""
    reset = {name.replace("-", "_") for name in split_names(names)}
    if unknown := sorted(reset - set(RESETTABLE_OPTIONS)):
        choices = ", ".join(RESETTABLE_OPTIONS).replace("_", "-")
        raise UsageError(f"--reset has no option '{unknown[0]}'; choose from {choices}")
    if "all" in reset:
        return frozenset(RESETTABLE_OPTIONS)
    if "wall_protocol" in reset:
        reset.update(PROTOCOL_OPTIONS)
    return frozenset(reset.union(WALL_OPTIONS) if "wall_map" in reset else reset)


def convert_protocol_to_values(protocol: WallProtocol) -> OptionValues:
    return {
        "wall_thresholds": list(protocol.thresholds),
        "wall_sd": list(protocol.sd),
        "wall_depth": list(protocol.depth_mm),
        "wall_projection": protocol.projection,
        "wall_skip": [name for name in CORRECTIONS if name not in protocol.corrections],
        **({"wall_omit": list(protocol.omitted)} if protocol.omitted else {}),
    }


def convert_values_to_protocol(values: OptionValues) -> WallProtocol:
    return (
        parse_protocol(**{n.removeprefix("wall_"): values.get(n) for n in PROTOCOL_OPTIONS})
        or WallProtocol()
    )


def merge_options(
    stored: OptionValues, requested: OptionValues, reset: Collection[str] = ()
) -> OptionValues:
    """Return the `stored` values that are not in `reset`, updated with the `requested` ones."""
    retained = {name: value for name, value in stored.items() if name not in reset}
    merged = retained | requested
    for name in CUMULATIVE_OPTIONS:
        if name in merged:
            merged[name] = sorted({*retained.get(name, ()), *requested.get(name, ())})
    if merged.get("wall_map"):
        merged |= convert_protocol_to_values(convert_values_to_protocol(merged))
    return {name: merged[name] for name in STORED_OPTIONS if name in merged}
