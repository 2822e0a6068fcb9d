"""Reruns, edits, signals and a full disk lose no data."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from atriumseg.app import cli
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.support.diagnostics import Code
from helpers import read_image, read_result_json, read_table, write_image
from output_runs import read_row_diagnostics

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and limits")


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory, phantom):
    cli.main(["segment", str(phantom.path), "-o", str(out := tmp_path_factory.mktemp("finished"))])
    logging.getLogger().handlers.clear()
    return out


@pytest.fixture
def finished_case(command, tmp_path, phantom, finished_directory):
    """The case directory of a finished run, and a function that repeats the run."""
    shutil.copytree(phantom.path.parent, tmp_path / "in")
    shutil.copytree(finished_directory, tmp_path / "in/out")
    (tmp_path / "in/out/inputs.json").write_text(
        json.dumps({"chest": str(tmp_path / "in/chest.nrrd")})
    )

    def rerun(*options, code=0):
        return command("segment", tmp_path / "in", "-o", tmp_path / "in/out", *options, code=code)

    return tmp_path / "in/out/chest", rerun


def erase_vein_tip(mask_path):
    mask, affine = read_image(mask_path)
    mask[np.nonzero(mask)[0].max() - 3 :] = 0  # the end of a vein
    write_image(mask_path, mask, affine)
    return mask_path.read_bytes(), mask.sum() * abs(np.linalg.det(affine)) / 1000


def test_finished_case_is_skipped_until_input_or_options_change(finished_case, phantom):
    case, rerun = finished_case
    assert "[1/1] chest: ok: already done" in rerun()
    assert "already done" not in rerun("--format", "stl")
    assert (case / "surface.stl").exists()
    (case / "surface.vtk").unlink()
    assert "already done" not in rerun("--format", "stl")
    write_image(case.parents[1] / "chest.nrrd", phantom.array // 2, phantom.affine)
    assert "already done" not in rerun("--format", "stl")


def test_edited_mask_is_preserved_and_measured_in_place(command, finished_case):
    case, rerun = finished_case
    content, volume_ml = erase_vein_tip(case / "mask.nrrd")
    assert "supplied by the user" in rerun("--format", "stl")
    row = read_table(case.parent / "results.csv")["chest"]
    assert row["status"] == "check"
    assert Code.MASK_EDITED in read_row_diagnostics(case)
    command("surface", case / "mask.nrrd", "-o", case.parent)
    rerun()
    row = read_table(case.parent / "results.csv")["chest"]
    assert (row["status"], float(row["volume_ml"])) == ("ok", pytest.approx(volume_ml))
    assert (case / "mask.nrrd").read_bytes() == content


def test_another_mask_does_not_replace_edited_mask(command, finished_case, tmp_path, phantom):
    case, _ = finished_case
    content, _ = erase_vein_tip(case / "mask.nrrd")
    other = write_image(tmp_path / "chest.nrrd", phantom.label, phantom.affine)
    assert "will not be overwritten" in command("surface", other, "-o", case.parent, code=1)
    assert (case / "mask.nrrd").read_bytes() == content


def test_edited_surface_is_backed_up_and_user_files_remain(finished_case):
    case, rerun = finished_case
    (case / "surface.vtk").write_text("clipped")
    (case / "notes.txt").write_text("mine")
    annotated = (case.parent / "results.csv").read_text().replace("messages", "messages,my notes")
    (case.parent / "results.csv").write_text(annotated)
    rerun()
    rerun()
    assert [path.read_text() for path in case.parent.glob("*.kept*")] == [annotated]
    assert (case / "surface.kept1.vtk").read_text() == "clipped"
    assert (case / "notes.txt").read_text() == "mine"
    assert CaseDirectory(case).is_complete


def test_user_label_in_output_directory_is_not_overwritten(command, tmp_path, phantom):
    write_image(tmp_path / "a/lgemri.nrrd", phantom.array, phantom.affine)
    content = write_image(tmp_path / "a/mask.nrrd", phantom.label, phantom.affine).read_bytes()
    for _ in range(2):
        assert "a/mask.nrrd: was written by the user" in command(
            "segment", tmp_path, "-o", tmp_path, code=1
        )
    assert (tmp_path / "a/mask.nrrd").read_bytes() == content


def test_different_scan_with_same_name_gets_new_case(command, finished_case, tmp_path, phantom):
    case, rerun = finished_case
    other = write_image(tmp_path / "visit2/chest.nrrd", phantom.array // 2, phantom.affine)
    command("segment", other, "-o", case.parent)
    assert list(read_table(case.parent / "results.csv")) == ["chest", "visit2_chest"]
    assert "already done" in rerun()
    assert "already done" in command("segment", phantom.path, "-o", case.parent)  # a copy


def test_unreadable_scan_retains_result_until_restored(finished_case):
    case, rerun = finished_case
    scan = case.parents[1] / "chest.nrrd"
    content, volume_ml = scan.read_bytes(), read_result_json(case)["volume_ml"]
    scan.write_text("damaged")
    rerun(code=1)
    row = read_table(case.parent / "results.csv")["chest"]
    assert (row["status"], float(row["volume_ml"])) == ("check", volume_ml)
    assert "can't be read" in read_row_diagnostics(case)[Code.UPDATE_FAILED]["reason"]
    assert CaseDirectory(case).is_complete
    scan.write_bytes(content)
    assert "chest: ok: already done" in rerun()
    assert read_table(case.parent / "results.csv")["chest"]["status"] == "ok"


@posix
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_same_command_resumes_after_signal(command, tmp_path, phantom, signal_name):
    for name in "abcd":
        write_image(tmp_path / f"in/{name}.nrrd", phantom.array, phantom.affine)
    arguments = ["segment", tmp_path / "in", "-o", out := tmp_path / "out"]
    with subprocess.Popen(
        [sys.executable, "-m", "atriumseg", *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not list(out.glob(".partial-*-b")):
            time.sleep(0.001)
        process.send_signal(getattr(signal, signal_name))
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode in (-9, -2, 130)
    assert all(CaseDirectory(case).is_complete for case in out.glob("[abcd]"))
    assert "a: ok: already done" in command(*arguments)
    assert list(read_table(out / "results.csv")) == list("abcd")
    assert not list(out.glob(".partial*"))


@posix
@pytest.mark.parametrize("blocks", [2, 100])
def test_full_disk_leaves_no_partial_files(command, tmp_path, phantom, blocks):
    """A limit on file size makes writes fail as a full disk does."""
    arguments = [
        "surface",
        write_image(tmp_path / "a.nrrd", phantom.label, phantom.affine),
        "-o",
        tmp_path / "out",
    ]
    limited = [
        "sh",
        "-c",
        f'ulimit -f {blocks}; exec "$@"',
        "-",
        sys.executable,
        "-Bm",
        "atriumseg",
    ]
    run = subprocess.run([*limited, *arguments], capture_output=True, text=True)
    assert run.returncode == 1
    assert "could not be written" in run.stderr
    assert run.stderr.count("\n") == 1, run.stderr
    remaining_names = {path.name for path in (tmp_path / "out").iterdir()}
    assert remaining_names - {".atriumseg.lock"} == {"inputs.json"}
    assert list(json.loads((tmp_path / "out/inputs.json").read_text())) == ["a"]
    command(*arguments)
    assert read_result_json(tmp_path / "out/a")["status"] == "ok"
