"""Platform differences: unsupported GPUs, and Windows."""

import os
import subprocess

import pydicom
import pytest
import SimpleITK as sitk
import torch

from atriumseg.support.errors import UsageError
from atriumseg.support.hardware import select_device
from dicom_files import write_series
from helpers import ROOT, compute_dice, read_image, read_vtk, write_image


def test_gpu_without_kernels_is_not_selected(monkeypatch, caplog):
    """Allocation succeeds on such a GPU, and the first kernel launch fails."""

    class UnsupportedTensor:
        def __add__(self, other):
            raise RuntimeError("CUDA error: no kernel image is available")

    ones = torch.ones
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch, "ones", lambda n, device: UnsupportedTensor() if "cuda" in device else ones(n)
    )
    assert select_device() == torch.device("cpu")
    assert "the CPU is used" in caplog.text
    with pytest.raises(UsageError, match="'cuda' is not available"):
        select_device("cuda")


@pytest.mark.wine
def test_windows_supports_non_ascii_paths(tmp_path, phantom, clean):
    """WINDOWS_PYTHON is a python.exe that has the dependencies. CONTRIBUTING.md sets one up."""
    directory = tmp_path / "José 左"
    scans = directory / "données"
    for name in ("é.nrrd", "detached.nhdr", "ñ.nii.gz"):
        write_image(scans / name, phantom.array, phantom.affine)
    sitk.WriteImage(sitk.ReadImage(phantom.path), scans / "ø.mha", useCompression=True)
    for path in write_series(scans / "série", phantom.array, phantom.affine):
        (image := pydicom.dcmread(path)).compress(pydicom.uid.RLELossless)
        image.save_as(path)
    environment = {
        "PYTHONPATH": f"Z:{ROOT / 'bundle'}",
        "LC_ALL": "C.UTF-8",
        "WINEDEBUG": "-all",
        "KMP_AFFINITY": "disabled",  # Wine lacks the calls that OpenMP maps the cores with
        # Microsoft's runtime, as on Windows, and no debugger to wait for after a crash.
        "WINEDLLOVERRIDES": "ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;winedbg.exe=d",
    }
    options = ["--format", "vtp,stl,ply,carp,dicom-seg", "--edge-length", "2"]
    command = [
        "-m",
        "atriumseg",
        "segment",
        f"Z:{scans}",
        "-o",
        f"Z:{directory}/résultats",
        *options,
    ]
    process = subprocess.run(
        ["wine", os.environ["WINDOWS_PYTHON"], *command],
        env=os.environ | environment,
        input=b"",
        capture_output=True,
    )
    assert process.returncode == 0, process.stderr.decode(errors="replace")
    cases = [path.parent for path in directory.glob("résultats/*/result.json")]
    assert len(cases) == 5
    for case in cases:
        assert compute_dice(read_image(next(case.glob("mask.n*")))[0], clean.mask) > 0.99
        assert read_vtk(case / "surface.vtk").is_watertight
        assert len(list(case.glob("surface.*"))) == 6
    assert len(list(directory.glob("résultats/*/mask.dcm"))) == 1
