"""Load and run the bundle's configs from Python, like `python -m monai.bundle run`."""

from collections.abc import Mapping, Sequence
from typing import Any

from monai.bundle import ConfigParser

from atriumseg.support.errors import UsageError
from atriumseg.support.paths import find_root


def check_literal(name: str, value: Any) -> None:
    """Reject a `value` that MONAI would evaluate. Paths are safe, since they are Path objects."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, dict) or (isinstance(item, str) and item.startswith(("$", "@", "%"))):
            raise UsageError(f"{item!r} is not a value that {name} can have")


def load_config(
    config: str, settings: Mapping[str, Any], preset: str | None = None
) -> ConfigParser:
    """Return `config` with `preset` and `settings` applied. A setting of None is ignored."""
    configs = find_root() / "configs"
    parser = ConfigParser(globals=False)
    overlays = [] if preset in (None, "default") else [configs / f"{preset}.yaml"]
    parser.read_config([configs / f"{config}.json", *overlays])
    for name, value in settings.items():
        check_literal(name, value)
        if value is not None:
            parser[name] = value
    return parser


def run_workflow(
    config: str,
    settings: Mapping[str, Any],
    preset: str | None = None,
    cases: Sequence[object] | None = None,
) -> None:
    """Run `config` with `settings`. `cases` replace those found in `dataset_dir`."""
    parser = load_config(config, settings, preset)
    if cases is not None:
        parser["cases"] = tuple(cases)  # MONAI would evaluate the names in a list
    for step in range(len(parser["run"])):
        parser.get_parsed_content(f"run::{step}")
