"""Library error messages leak no path or patient identifier into an output or the log."""

import errno

import numpy as np
import pytest
import SimpleITK as sitk

from atriumseg.support.errors import format_error
from helpers import make_affine, write_image
from output_runs import edit_mask, run_segment, write_scan

DIRECTORY = "Jane Doe ID123"
ARRAY = np.random.default_rng(0).integers(0, 255, (30, 30, 30), np.uint8)


def assert_anonymous(log, output_directory):
    """`inputs.json` is the documented exception: it maps cases to their paths."""
    assert (output_directory / "report.html").is_file()
    paths = [path for path in output_directory.rglob("*") if path.is_file()]
    contents = {path.name: path.read_bytes() for path in paths if path.name != "inputs.json"}
    for name, content in (contents | {"log": log.encode()}).items():
        assert not any(word.encode() in content for word in DIRECTORY.split()), name


@pytest.mark.parametrize("subcommand", ["segment", "surface"])
def test_unreadable_files_name_no_directory_or_header_value(command, tmp_path, subcommand):
    directory = tmp_path / DIRECTORY
    directory.mkdir()
    for name in ("missing1.nhdr", "missing2.mhd"):
        sitk.WriteImage(sitk.GetImageFromArray(ARRAY), directory / name)
    write_image(directory / "missing3.nhdr", ARRAY, make_affine(), encoding="bzip2")
    for path in directory.glob("*.raw*"):
        path.unlink()
    for name in ("short1.nii", "short2.nii.gz", "short3.nrrd", "short4.mha"):
        sitk.WriteImage(sitk.GetImageFromArray(ARRAY), path := directory / name, True)
        path.write_bytes(path.read_bytes()[:-9000])
    for suffix in ("nii", "nii.gz", "nrrd", "mha"):
        (directory / f"text_{suffix}.{suffix}").write_text(f"NRRD0004\n{DIRECTORY}\n\n")
    write_image(directory / "value.nrrd", ARRAY, make_affine(), space=None, kinds=DIRECTORY.split())
    log = command(subcommand, directory, "-o", tmp_path / "out", code=1)
    assert log.count("can't be read") == 12
    assert log.count("the data file that its header names is missing") == 3
    assert_anonymous(log, tmp_path / "out")


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(errno.ENOENT, "No such file or directory", f"/data/{DIRECTORY}/IM1"),
        PermissionError(errno.EACCES, "Permission denied", f"/data/{DIRECTORY}.dcm"),
        OSError(errno.EIO, f"Unable to open {DIRECTORY}/scan"),
        RuntimeError(f"reader.cxx:12\ncould not open {DIRECTORY}/scan"),
        RuntimeError(f"could not open C:\\data\\{DIRECTORY}"),
        ValueError(f"{DIRECTORY}.nii.gz is not a gzip file"),
        ValueError("Invalid value Doe^Jane"),
        ValueError("could not convert string to float: 'Jane Doe'"),
        KeyError("ID123"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_unexpected_error_of_a_case_is_anonymous(command, tmp_path, monkeypatch, error):
    def raise_error(*arguments):
        raise error

    monkeypatch.setattr("atriumseg.io.labels.get_label_values", raise_error)
    path = write_image(tmp_path / "case.nrrd", ARRAY > 100, make_affine())
    log = command("surface", path, "-o", tmp_path / "out", code=1)
    assert (error.strerror if getattr(error, "filename", None) else "io/labels.py, line") in log
    assert_anonymous(log, tmp_path / "out")


def test_harmless_messages_are_kept(monkeypatch):
    monkeypatch.delenv("ATRIUMSEG_DEBUG", raising=False)
    assert format_error(RuntimeError("CUDA out of memory")) == "RuntimeError: CUDA out of memory"
    assert format_error(OSError(errno.EIO, "Input/output error", "/a/b")) == "Input/output error"
    assert format_error(OSError(errno.EACCES, "Denied", "/a/result.json")) == "result.json: Denied"
    assert format_error(KeyError("network"), allow_values=True) == "KeyError: 'network'"


def test_debug_mode_prints_the_omitted_message(monkeypatch, capsys):
    monkeypatch.setenv("ATRIUMSEG_DEBUG", "1")
    assert DIRECTORY not in format_error(ValueError(f"/data/{DIRECTORY}"))
    assert DIRECTORY in capsys.readouterr().err


@pytest.mark.parametrize("name", ["lgemri.nrrd", "image.nrrd", f"{DIRECTORY}.nrrd"])
@pytest.mark.parametrize("defect", ["grid", "damaged", "other_scan"])
def test_private_path_of_a_scan_stays_out_of_another_case(command, tmp_path, name, defect):
    scan, out = write_scan(tmp_path / DIRECTORY / name, 1), tmp_path / "out"
    if defect == "other_scan":
        run_segment(write_scan(tmp_path / "case.nrrd", 5), out)
        mask = out / "case/mask.nrrd"
    else:
        mask = write_image(tmp_path / "case.nrrd", ARRAY > 100, make_affine())
    if defect == "damaged":
        scan.write_text("damaged")
    log = command("surface", mask, "--image", scan, "-o", out, code=1)
    assert ("the given scan" if DIRECTORY in name else name) in log
    assert_anonymous(log, out)


def test_directory_of_a_named_mask_stays_out_of_the_outputs(command, tmp_path):
    path = write_image(tmp_path / DIRECTORY / "case_mask.nrrd", 0 * ARRAY, make_affine())
    assert_anonymous(command("surface", path, "-o", tmp_path / "out", code=1), tmp_path / "out")


def test_new_directory_of_a_moved_scan_stays_out_of_the_table(tmp_path):
    scan, out = write_scan(tmp_path / "in/a/lgemri.nrrd", 1), tmp_path / "out"
    run_segment(tmp_path / "in", out)
    edit_mask(out / "a/mask.nrrd")
    scan.parent.rename(tmp_path / "in" / DIRECTORY)
    write_scan(scan, 5)
    run_segment(tmp_path / "in", out)
    assert "is now named lgemri.nrrd" in (out / "results.csv").read_text("utf-8")
    assert_anonymous("", out)
