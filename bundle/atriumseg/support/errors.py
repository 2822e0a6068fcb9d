"""Errors that a user can act on, and their formatting without patient identifiers."""

import math
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

# A path separator, except in "I/O" and "Input/output"; a DICOM person name; an image's file name.
PATH_OR_NAME = re.compile(
    r"(?<!\bI)(?<!\bInput)/|[\\^]|\.(?i:nrrd|nhdr|nii|mha|mhd|z?raw|gz|dcm|ima)\b"
)
# A quoted value, or enough digits for a patient ID, a date or a UID.
SENSITIVE_VALUE = re.compile(r"""(?<!\w)['"`]|\d{5}|\d+[-.]\d+[-.]\d+""")
# Records, tables, settings and weights. The name of a scan's file can be a patient's.
REPORTABLE_SUFFIXES = (".json", ".csv", ".html", ".yaml", ".yml", ".conf", ".pt")
# A command-line option in a message, with the values or placeholders that follow it. `pip install`
# commands are matched so that their options stay.
COMMAND_OPTION = re.compile(
    r"pip install \S+|(?<![^\s(])--(?P<name>[a-z]+([-_][a-z]+)*)(?![\w-]|\.\w)"
    r"(?P<values>((?<=--reset) (?!has )[a-z-]+|( ([A-Z]+|[\d.]*\d)\b)*))"
)
FLAG_KEYWORDS = ("wall_map", "open")


class AtriumsegError(Exception):
    """Invalid input. The message is one line that names the file and the cause."""

    exit_code = 1


class UsageError(AtriumsegError):
    """The command's arguments are invalid, so no case was processed."""

    exit_code = 2


class CasesFailedError(AtriumsegError):
    """All cases were processed and all outputs written, but some cases have no result."""


def get_root_cause(error: BaseException) -> BaseException:
    """Return the first AtriumsegError in the `__cause__` chain, or else its last exception.

    A cause that was never raised is skipped: a process pool attaches its traceback's text as one.
    """
    while not isinstance(error, AtriumsegError) and (cause := error.__cause__):
        if cause.__traceback__ is None and not isinstance(cause, AtriumsegError):
            break
        error = cause
    return error


def format_keyword(option: re.Match[str]) -> str:
    """Return a match of COMMAND_OPTION as a keyword argument, such as `spacing=(X, Y, Z)`."""
    if not option["name"]:
        return option[0]
    keyword, values = option["name"].replace("-", "_"), option["values"].replace("-", "_").split()
    if keyword in FLAG_KEYWORDS:
        return f"{keyword}=True{option['values']}"
    if keyword in ("orientation", "reset") and values:
        return f'{keyword}="{values[0]}"'
    if len(values) > 1:
        return f"{keyword}=({', '.join(values)})"
    return f"{keyword}={values[0]}" if values else f"the argument {keyword}"


def convert_options_to_keywords(message: str) -> str:
    """Return `message` for a caller of the Python API, whose keywords are the options' names."""
    return COMMAND_OPTION.sub(format_keyword, message)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Make an AtriumsegError name keywords, and unwrap it from MONAI's RuntimeError."""
    try:
        yield
    except (AtriumsegError, RuntimeError) as error:
        if not isinstance(cause := get_root_cause(error), AtriumsegError):
            raise
        cause.args = (convert_options_to_keywords(str(cause)),)
        if cause is error:
            raise
        raise cause from None


def get_last_line(error: BaseException) -> str:
    """Return the last line of the message of `error`, where ITK and torch state the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[-1] if lines else type(error).__name__


def get_system_message(error: BaseException) -> str | None:
    """Return the operating system's description of an OSError, which contains no path."""
    message = error.strerror if isinstance(error, OSError) else None
    return message if message and not PATH_OR_NAME.search(message) else None


def locate_failure(error: BaseException) -> str:
    """Return the innermost line of this package in the traceback, as " in file.py, line 1"."""
    package = Path(__file__).parents[1]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if (path := Path(frame.filename)).is_relative_to(package):
            return f" in {path.relative_to(package).as_posix()}, line {frame.lineno}"
    return ""


def format_error(error: BaseException, allow_values: bool = False) -> str:
    """Return one line for any failure, with no path or identifier from a library's message.

    A path can contain spaces, so such a message is omitted as a whole. `allow_values` admits
    quoted values, for errors that are about the command and not about a case's data.
    """
    cause = get_root_cause(error)
    if os.environ.get("ATRIUMSEG_DEBUG"):
        traceback.print_exception(error)
    if isinstance(cause, AtriumsegError):
        return str(cause)
    if isinstance(cause, MemoryError):
        return "there is not enough memory"
    if message := get_system_message(cause):
        file_name = Path(str(getattr(cause, "filename", ""))).name
        return f"{file_name}: {message}" if file_name.endswith(REPORTABLE_SUFFIXES) else message
    type_name, message = type(cause).__name__, get_last_line(cause)
    if PATH_OR_NAME.search(message) or (not allow_values and SENSITIVE_VALUE.search(message)):
        return f"{type_name}{locate_failure(cause)}; set ATRIUMSEG_DEBUG=1 to print its message"
    return f"{type_name}: {message}"


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, integer: bool = False
) -> None:
    """Raise UsageError unless `value` is a finite number from `low` to `high`."""
    types = int if integer else (int, float)
    is_number = isinstance(value, types) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and low <= value <= high):
        limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        noun = "whole number" if integer else "number"
        raise UsageError(f"{name} must be a {noun} {limits}, not {value!r}")


def check_boolean(name: str, value: Any) -> bool:
    """Return `value`, which must be a bool, since a string such as "false" would be truthy."""
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return value


def report_and_exit(error: BaseException) -> NoReturn:
    """Print `error` as one line and exit. ATRIUMSEG_DEBUG=1 also prints the traceback."""
    cause = get_root_cause(error)
    message = format_error(error, allow_values=True)
    if isinstance(cause, KeyboardInterrupt):
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        sys.exit(130)
    print(f"error: {message}", file=sys.stderr)
    sys.exit(getattr(cause, "exit_code", 1))
