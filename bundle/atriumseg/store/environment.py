"""The date and the library versions that a record stores. They never decide a case's reuse."""

import platform
from datetime import UTC, datetime
from importlib import import_module
from typing import Any

# Module names by the name that is recorded. The code that they serve has imported them already.
ANALYSIS_LIBRARIES = {
    "numpy": "numpy",
    "scipy": "scipy",
    "vtk": "vtkmodules",
    "SimpleITK": "SimpleITK",
    "nibabel": "nibabel",
    "pydicom": "pydicom",
}
INFERENCE_LIBRARIES = {"torch": "torch", "monai": "monai"}


def capture_environment(libraries: dict[str, str]) -> dict[str, Any]:
    """Return today's date in UTC, and the versions of Python and of `libraries`."""
    versions = {name: str(import_module(module).__version__) for name, module in libraries.items()}
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "libraries": {"python": platform.python_version(), **versions},
    }
