"""Import MONAI without the work that its import does for nothing, which is most of a cold start."""

import gc
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Pairs of an importing and an imported module. MONAI needs only the first of each pair.
DEFERRED_IMPORTS = frozenset(
    {
        ("ignite.handlers.checkpoint", "torch.distributed.optim"),
        ("scipy.signal._peak_finding", "scipy.stats"),
    }
)


@contextmanager
def suppress_module_suggestions() -> Iterator[None]:
    """Format a ModuleNotFoundError without searching `sys.path` for a similar module name.

    MONAI formats the tracebacks of about 150 absent optional packages, and shows none of them.
    """
    format_exception = traceback.format_exception

    def format_without_suggestion(*arguments: Any, **keywords: Any) -> list[str]:
        match arguments:
            case (_, ModuleNotFoundError() as error, frames):
                return [*traceback.format_tb(frames), f"ModuleNotFoundError: {error}\n"]
        return format_exception(*arguments, **keywords)

    traceback.format_exception = format_without_suggestion
    try:
        yield
    finally:
        traceback.format_exception = format_exception


@contextmanager
def defer_unused_imports() -> Iterator[None]:
    """Make each of `DEFERRED_IMPORTS` lazy, so that it runs when its name is first used."""
    mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, name, _: (importer, name) in DEFERRED_IMPORTS)
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(previous_filter)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """For imports, which make many long-lived objects. Later collections skip those objects."""
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
        gc.enable()


def import_monai() -> None:
    """Call this before anything else imports MONAI, in a process that the package controls."""
    with pause_garbage_collection():
        import_module("torch")
        with suppress_module_suggestions(), defer_unused_imports():
            import_module("monai")
