"""The shipped weights on the phantom in any storage order, and on scans without an atrium."""

import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec
from scipy import ndimage

import atriumseg
from atriumseg.app.phantom import make_phantom
from atriumseg.geometry.image import Image
from atriumseg.inference import inferer
from atriumseg.inference import locate as locate_module
from atriumseg.inference.box import segment_box
from atriumseg.inference.postprocessing import remove_islands
from atriumseg.inference.predictor import Predictor
from atriumseg.network import SliceNet
from atriumseg.support import workflow
from atriumseg.support.diagnostics import Code, list_codes
from atriumseg.support.errors import format_error
from helpers import (
    assert_valid_surface,
    compute_centre_mm,
    compute_dice,
    make_affine,
    read_codes,
    read_image,
    read_result_json,
    read_table,
    read_vtk,
    reorder_axes,
    write_image,
)


def test_demo_writes_every_output(command, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a network call"))
    assert "synthetic" in command("demo", "-o", tmp_path)
    case = tmp_path / "synthetic_phantom"
    mask, affine = read_image(case / "mask.nrrd")
    assert compute_dice(mask, make_phantom(0)[1]) > 0.9
    surface = read_vtk(case / "surface.vtk")
    assert_valid_surface(surface.vertices, surface.faces, mask, affine)
    result = read_result_json(case)
    assert (result["status"], result["spacing_mm"]) == ("ok", [1.25, 1.25, 2.5])
    assert result["volume_ml"] == pytest.approx(mask.sum() * 1.25 * 1.25 * 2.5 / 1000)
    assert result["model"]["version"] == atriumseg.__version__
    assert (
        float(read_table(tmp_path / "results.csv")[case.name]["volume_ml"]) == result["volume_ml"]
    )


def test_python_api_matches_command_and_writes_nothing(command, tmp_path, phantom, clean):
    assert [path.name for path in phantom.path.parent.iterdir()] == ["chest.nrrd"]
    assert compute_dice(clean.mask, phantom.label) > 0.88
    command("segment", phantom.path, "-o", tmp_path)
    assert np.array_equal(read_image(tmp_path / "chest/mask.nrrd")[0], clean.mask)
    assert {
        name: read_result_json(tmp_path / "chest")[name] for name in clean.measurements
    } == pytest.approx(clean.measurements)
    assert_valid_surface(clean.surface.points, clean.surface.triangles, clean.mask, phantom.affine)


def test_every_slice_option_recomputes_similar_mask(command, tmp_path, phantom, clean):
    command("segment", phantom.path, "-o", tmp_path)
    paths = {"dataset_dir": phantom.path, "output_dir": tmp_path}
    workflow.run_workflow("inference", paths | {"every_slice": True})
    assert 0.99 < compute_dice(read_image(tmp_path / "chest/mask.nrrd")[0], clean.mask) < 1
    with pytest.raises(RuntimeError) as raised:
        workflow.run_workflow("inference", paths | {"every_slice": "no"})
    assert format_error(raised.value) == "every_slice must be True or False, not 'no'"


@pytest.mark.parametrize("seed", range(6))
def test_mask_is_invariant_to_storage(tmp_path, phantom, clean, seed):
    rng = np.random.default_rng(seed)
    storage = rng.permutation(3), rng.choice([-1, 1], 3)
    moved = from_matvec(np.eye(3), rng.uniform(-500, 500, 3)) @ phantom.affine
    dtype, scale, offset = [("u2", 200, 0), ("i2", 3, -400), ("f4", 1e-6, 0), ("f8", 1e7, 5e7)][
        seed % 4
    ]
    array, affine = reorder_axes(
        (phantom.array * float(scale) + offset).astype(dtype), moved, *storage
    )
    result = atriumseg.segment(
        write_image(tmp_path / ("a.nrrd" if seed % 2 else "a.nii"), array, affine)
    )
    assert compute_dice(result.mask, reorder_axes(clean.mask, moved, *storage)[0]) > 0.999
    assert result.surface.centre_mm == pytest.approx(compute_centre_mm(clean.mask, moved), abs=0.3)


def add_fill_value(array):
    array = array.astype(np.int16)
    array[:6], array[80, 70, 18] = -30000, 30000
    return array


CHANGES = {
    "bias field": lambda a: a * np.linspace(0.4, 2.2, a.shape[1])[:, None],
    "bright chest wall": lambda a: a * np.where(np.arange(a.shape[1]) < 20, 6.0, 1)[:, None],
    "fill value and spike": add_fill_value,
}


@pytest.mark.parametrize("change", CHANGES)
def test_mask_is_robust_to_intensity_artefacts(tmp_path, phantom, clean, change):
    result = atriumseg.segment(
        write_image(tmp_path / "a.nrrd", CHANGES[change](phantom.array), phantom.affine)
    )
    assert compute_dice(result.mask, clean.mask) > 0.95


def test_centre_crop_includes_off_centre_atrium(tmp_path, phantom, clean):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(340, 300, 36)), 4)
    wide = (50 + 1200 * texture).clip(0, 255).astype(np.uint8)
    wide[:140, -110:] = phantom.array[36:, :110]
    result = atriumseg.segment(write_image(tmp_path / "a.nrrd", wide, phantom.affine))
    assert compute_dice(result.mask[:140, -110:], clean.mask[36:, :110]) > 0.96


def test_rotated_header_and_oblique_scan_are_segmented(tmp_path, phantom, clean):
    rotation = make_affine(origin=(0, 0, 0), degrees=(15, 0, 30))
    result = atriumseg.segment(
        write_image(tmp_path / "a.nrrd", phantom.array, rotation @ phantom.affine)
    )
    assert compute_dice(result.mask, clean.mask) > 0.95
    oblique = rotation @ phantom.affine
    array, label = (
        ndimage.affine_transform(
            a.astype(np.float32), np.linalg.inv(phantom.affine) @ oblique, order=1, mode="nearest"
        )
        for a in (phantom.array, clean.mask)
    )
    assert (
        compute_dice(
            atriumseg.segment(write_image(tmp_path / "b.nrrd", array, oblique)).mask, label > 0.5
        )
        > 0.92
    )


def test_challenge_placeholder_spacing_is_corrected(command, tmp_path):
    scan, label = make_phantom(0, (288, 288, 44))
    array, label = (a.repeat(2, 0).repeat(2, 1).repeat(2, 2) for a in (scan.array, label))
    write_image(tmp_path / "in/X/lgemri.nrrd", array, np.eye(4))
    write_image(tmp_path / "in/X/laendo.nrrd", label, np.eye(4))
    out, true = tmp_path / "out", np.diag([0.625, 0.625, 1.25, 1])
    command("segment", tmp_path / "in", "-o", out)
    mask, header = read_image(out / "X/mask.nrrd")
    result = read_result_json(out / "X")
    assert np.array_equal(header, np.eye(4))
    assert (result["status"], result["spacing_mm"]) == ("ok", [0.625, 0.625, 1.25])
    assert read_codes(out / "X") == [Code.CHALLENGE_SPACING]
    assert result["volume_ml"] == pytest.approx(label.sum() * 0.625**2 * 1.25 / 1000, rel=0.1)
    for name, affine in (("surface.vtk", true), ("surface_on_input.vtk", header)):
        surface = read_vtk(out / "X" / name)
        assert_valid_surface(surface.vertices, surface.faces, mask, affine)
    command("evaluate", out, tmp_path / "in", "-o", out)
    assert float(read_table(out / "metrics.csv")["X"]["predicted_volume_ml"]) == result["volume_ml"]


def test_given_spacing_reaches_surface_and_evaluate(command, tmp_path, phantom, clean):
    write_image(tmp_path / "in/a.nii.gz", phantom.array, make_affine((0.9, 0.9, 0.9)))
    write_image(tmp_path / "in/a_label.nii.gz", phantom.label, make_affine((0.9, 0.9, 0.9)))
    command("segment", tmp_path / "in", "-o", tmp_path / "out", "--spacing", 1.8, 1.8, 3)
    command("surface", tmp_path / "out/a/mask.nii.gz", "-o", tmp_path / "again")
    command("evaluate", tmp_path / "out", tmp_path / "in", "-o", tmp_path)
    volumes = [
        read_result_json(tmp_path / f"{directory}/a")["volume_ml"] for directory in ("out", "again")
    ]
    volumes.append(float(read_table(tmp_path / "metrics.csv")["a"]["predicted_volume_ml"]))
    assert volumes == pytest.approx([clean.measurements["volume_ml"]] * 3, rel=1e-3)


@pytest.mark.parametrize("fault", ["decathlon", "upside down and mirrored"])
def test_wrong_header_axes_are_corrected(command, tmp_path, phantom, clean, fault):
    if fault == "decathlon":
        array, expected = (a[::-1, ::-1].transpose(1, 2, 0) for a in (phantom.array, clean.mask))
        affine = np.diag([-1.8, -3, 1.8, 1])
    else:
        array, expected, affine = (
            phantom.array[::-1, ::-1, ::-1],
            clean.mask[::-1, ::-1, ::-1],
            phantom.affine,
        )
    command("segment", write_image(tmp_path / "a.nii", array, affine), "-o", tmp_path / "out")
    mask, header = read_image(tmp_path / "out/a/mask.nii.gz")
    result = read_result_json(tmp_path / "out/a")
    assert header == pytest.approx(affine, abs=1e-4)
    assert compute_dice(mask, expected) > 0.97
    assert Code.ORIENTATION_OVERRIDDEN in read_codes(tmp_path / "out/a")
    assert result["ap_diameter_mm"] == pytest.approx(clean.measurements["ap_diameter_mm"], abs=2)
    surface = read_vtk(tmp_path / "out/a/surface.vtk")
    assert_valid_surface(surface.vertices, surface.faces, mask, header)
    upright = read_vtk(tmp_path / "out/a/surface_anatomical.vtk")
    assert upright.extents == pytest.approx(np.ptp(clean.surface.points, axis=0), abs=6)


@pytest.mark.parametrize("content", ["noise", "ball", "lung", "half an atrium"])
def test_scan_without_whole_atrium_is_never_ok(tmp_path, phantom, content):
    noise = np.random.default_rng(0).normal(size=(70, 70, 36))
    radius = np.linalg.norm((np.indices(noise.shape).T - (35, 35, 18)) * (1.8, 1.8, 3), axis=-1).T
    array = {
        "noise": 100 + 30 * noise,
        "ball": 20 + 100 * (radius < 28) + 5 * noise,
        "lung": phantom.array[:55],
        "half an atrium": phantom.array[:, :, :18],
    }[content]
    path = write_image(tmp_path / "a.nrrd", array, phantom.affine)
    if content == "half an atrium":
        assert Code.TRUNCATED_BY_SCAN in list_codes(atriumseg.segment(path).diagnostics)
    else:
        with pytest.raises(atriumseg.AtriumsegError, match="no left atrium"):
            atriumseg.segment(path)


def test_partial_detection_recovers_full_mask(monkeypatch, phantom, clean):
    """Normalising over blood alone would give the network an out-of-distribution contrast."""
    locate = inferer.locate_atrium

    def detect_partially(field, locator):
        detection = locate(field, locator)
        near = np.linalg.norm(detection.points_mm - detection.centre_mm, axis=1) < 8
        volume_ml = detection.volume_ml * near.mean()
        return replace(detection, points_mm=detection.points_mm[near], volume_ml=volume_ml)

    monkeypatch.setattr(inferer, "locate_atrium", detect_partially)
    assert compute_dice(atriumseg.segment(phantom.path).mask, clean.mask) > 0.985


def test_low_detection_score_keeps_mask_and_warns(monkeypatch, phantom, clean):
    detect = locate_module.detect_atrium
    monkeypatch.setattr(locate_module, "detect_atrium", lambda *a: replace(detect(*a), score=0.04))
    result = atriumseg.segment(phantom.path, orientation="LPS")
    assert result.status == "check"
    assert Code.LOW_DETECTION_SCORE in list_codes(result.diagnostics)
    assert compute_dice(result.mask, clean.mask) > 0.97


class Threshold(SliceNet):
    """Labels bright voxels, and counts the slices that it processes."""

    def __init__(self):
        super().__init__(1, 1, {})
        self.level, self.slice_count = torch.nn.Parameter(torch.tensor(0.5)), 0

    def forward(self, image):
        self.slice_count += len(image)
        return 10 * (image - self.level)


@pytest.mark.parametrize("vein", [np.s_[20:130, 120:126], np.s_[126:132, 120:230]])
def test_box_grows_along_vein_and_reruns_only_its_slices(vein):
    values, network = torch.zeros(256, 256, 60), Threshold()
    values[100:160, 100:150, 10:50] = values[(*vein, slice(28, 33))] = 1
    low, high = np.array([100, 100, 10]), np.array([160, 150, 50])
    estimate = segment_box(Image(values, np.eye(4)), low, high, Predictor(network, "float32"), True)
    positions = np.argwhere(estimate.array > 0.5) + estimate.origin_mm
    np.testing.assert_array_equal(positions, np.argwhere(values.numpy()))
    assert 52 < network.slice_count < 2 * 52


def test_islands_are_removed_and_weakly_connected_vein_is_kept():
    probability = np.zeros((40, 20, 20), np.float32)
    probability[2:16, 3:17, 3:17] = 0.9
    probability[16:30, 9:12, 9:12] = 0.9
    expected = probability > 0.5
    probability[19:21, 9:12, 9:12] = 0.4  # the neck
    probability[8, 8, 8] = 0.1  # a cavity
    probability[34:38, 2:6, 2:6] = 0.99  # an island
    assert np.array_equal(remove_islands(probability) > 0.5, expected)


def test_invalid_scans_do_not_stop_batch(command, tmp_path, phantom):
    write_image(tmp_path / "in/good.nrrd", phantom.array, phantom.affine)
    write_image(tmp_path / "in/flat.nrrd", phantom.array[:, :, 18:19], phantom.affine)
    (tmp_path / "in/corrupt.nii.gz").write_text("not an image")
    output = command("segment", tmp_path / "in", "-o", tmp_path / "out", code=1)
    assert "corrupt.nii.gz: can't be read" in output
    assert "flat.nrrd: is a single slice" in output
    statuses = {
        case: row["status"] for case, row in read_table(tmp_path / "out/results.csv").items()
    }
    assert statuses == {"corrupt": "failed", "flat": "failed", "good": "ok"}
    assert [path.name for path in (tmp_path / "out/corrupt").iterdir()] == ["result.json"]
    with pytest.raises(atriumseg.AtriumsegError, match=r"corrupt\.nii\.gz"):
        atriumseg.segment(tmp_path / "in/corrupt.nii.gz")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "absent: no such file or directory"),
        (["empty"], "empty: holds no scans"),
        (["SCAN", "--colour"], "--colour"),
        (["SCAN", "--format", "obj"], "unknown format 'obj'"),
        (["SCAN", "--spacing", 1, 0, "nan"], "spacing"),
        (["SCAN", "--device", "cuda:99"], "cuda:99"),
        (["SCAN", "--device", "$1+1"], "not a value"),
        (["SCAN", "--edge-length", 0], "edge length"),
        (["SCAN", "-o", "SCAN"], "is a file"),
    ],
)
def test_usage_error_is_one_line(command, tmp_path, monkeypatch, phantom, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    arguments = [phantom.path if argument == "SCAN" else argument for argument in arguments]
    (line,) = command("segment", "-o", "out", *arguments, code=2).splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


def list_imported_packages(statements):
    code = f"import sys\ntry: {statements}\nfinally: print(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(run.stderr.split())


@pytest.mark.parametrize("arguments", [["--help"], ["segment", "--help"]])
def test_help_imports_no_heavy_package(arguments):
    packages = list_imported_packages(f"from atriumseg.app.cli import main; main({arguments})")
    assert "atriumseg.analysis.options" in packages
    assert not {"numpy", "pydantic", "torch"} & packages


def test_mask_commands_do_not_import_torch():
    statement = "import atriumseg.store.from_masks, atriumseg.evaluation.evaluate"
    assert {"numpy", "torch"} & list_imported_packages(statement) == {"numpy"}
