"""Give `python -m monai.bundle run` the checks and one-line errors that `atriumseg` has."""

import difflib
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser

from atriumseg.support.errors import UsageError, report_and_exit
from atriumseg.support.paths import parse_input_paths, parse_output_directory

MONAI_OPTIONS = (
    "run_id",
    "init_id",
    "final_id",
    "args_file",
    "config_file",
    "meta_file",
    "logging_file",
    "tracking",
    "tracking_uri",
    "experiment_name",
    "run_name",
)
PATH_OPTIONS = ("dataset_dir", "output_dir", "weights", "exclude", "groups", "teachers")


def split_command_options(arguments: Sequence[str]) -> dict[str, str]:
    """Return each option's name and unparsed value in `arguments`."""
    options = {}
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            options[name.replace("-", "_")] = value if equals else following
    return options


def check_options(options: dict[str, str], ids: Collection[str]) -> None:
    for name, value in options.items():
        config_id = name.replace("#", "::").split("::")[0].lstrip("+")
        if config_id not in (*ids, *MONAI_OPTIONS):
            matches = difflib.get_close_matches(config_id, list(ids), n=1)
            raise UsageError(f"unknown option --{name}" + "".join(f"; try --{n}" for n in matches))
        if name in PATH_OPTIONS and value.startswith(("$", "@")):
            raise UsageError(f"--{name} {value} would be run as code; write it as ./{value}")


def require_directories(dataset_dir: Any, output_dir: Any, unless: bool = False) -> None:
    """Validate both directories. Only `run` needs them; `check_properties` works without."""
    if not unless:
        parse_input_paths("dataset_dir", dataset_dir)
        parse_output_directory(output_dir)


def handle_uncaught_error(
    kind: type, error: BaseException, traceback: TracebackType | None
) -> None:
    report_and_exit(error)


def check_command() -> None:
    """The first step of `run`. It does nothing where the config is run from Python."""
    if Path(sys.argv[0]).parts[-3:] != ("monai", "bundle", "__main__.py"):
        return
    sys.excepthook = handle_uncaught_error
    options = split_command_options(sys.argv[1:])
    if "config_file" in options:
        configs = ConfigParser.load_config_files(DefaultParseValue(options["config_file"]))
        check_options(options, list(configs))
