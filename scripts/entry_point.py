"""The command line of the scripts whose arguments are all paths."""

import argparse
import inspect
from collections.abc import Callable
from pathlib import Path


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose help keeps the line breaks of `description`."""
    formatter = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=formatter)


def run_main(main: Callable[..., None], description: str | None) -> None:
    """Call `main` with one path for each parameter. One that has a default is optional."""
    parser = create_parser(description)
    for name, parameter in inspect.signature(main).parameters.items():
        if parameter.default is parameter.empty:
            parser.add_argument(name, type=Path)
        else:
            parser.add_argument(name, type=Path, nargs="?", default=parameter.default)
    main(**vars(parser.parse_args()))
