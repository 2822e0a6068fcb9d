"""The fast import of MONAI leaves the interpreter and the libraries as a plain import does."""

import subprocess
import sys
import traceback

import pytest

from atriumseg.support.startup import suppress_module_suggestions

PROGRAM = """
import gc, sys, traceback
from atriumseg.support.startup import DEFERRED_IMPORTS, import_monai

format_exception = traceback.format_exception
import_monai()
assert traceback.format_exception is format_exception and gc.isenabled()
assert (sys.get_lazy_imports(), sys.get_lazy_imports_filter()) == ("normal", None)
for importer, deferred in DEFERRED_IMPORTS:
    assert importer in sys.modules and deferred not in sys.modules, deferred

import ignite.handlers.checkpoint
assert ignite.handlers.checkpoint.ZeroRedundancyOptimizer.__name__ == "ZeroRedundancyOptimizer"
"""


def test_deferred_modules_load_on_first_use():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("statement", ["import jsonn", "import json; json.lods"])
def test_only_module_suggestions_are_suppressed(statement):
    with pytest.raises((ModuleNotFoundError, AttributeError)) as caught:
        exec(statement)
    arguments = caught.type, caught.value, caught.tb
    assert "Did you mean" in traceback.format_exception(*arguments)[-1]
    with suppress_module_suggestions():
        line = traceback.format_exception(*arguments)[-1]
    assert str(caught.value) in line
    assert ("Did you mean" in line) == (caught.type is AttributeError)
