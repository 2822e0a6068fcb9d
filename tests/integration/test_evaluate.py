"""Metrics against analytic values and against MONAI's, and the `evaluate` command."""

import json

import numpy as np
import pytest
import torch
from monai import metrics
from scipy import ndimage

from atria import make_atrium
from atriumseg.analysis.measure import measure_ap_diameter_mm
from atriumseg.evaluation import diameters
from atriumseg.evaluation.agreement import Agreement
from atriumseg.evaluation.metrics import compute_mask_metrics, find_hausdorff_voxel
from helpers import make_affine, read_image, read_result_json, read_table, reorder_axes, write_image

AFFINE = make_affine((1, 1, 2))


def make_block(length):
    mask = np.zeros((30, 12, 12), bool)
    mask[2 : 2 + length, 1:11, 1:11] = True
    return mask


def test_metrics_of_elongated_block():
    actual = compute_mask_metrics(make_block(15), make_block(10), AFFINE)
    assert actual["dice"] == pytest.approx(0.8)
    assert actual["jaccard"] == pytest.approx(2 / 3)
    assert actual["conformity"] == pytest.approx(0.5)
    assert actual["hd_mm"] == 5
    assert actual["hd_directed_mm"] == 4  # from the centre of the label's end to the nearest face
    assert actual["volume_error_ml"] == pytest.approx(1)
    assert actual["volume_error_percent"] == pytest.approx(50)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(3))
def test_distances_agree_with_monai(seed):
    noise = np.random.default_rng(seed).normal(size=(2, 30, 30, 20))
    a, b = (np.pad(ndimage.gaussian_filter(channel, 3) > 0.02, 1) for channel in noise)
    actual = compute_mask_metrics(a, b, make_affine((0.6, 0.8, 2), degrees=(10, 20, 30)))
    a, b, spacing = torch.tensor(a)[None, None], torch.tensor(b)[None, None], (0.6, 0.8, 2.0)
    expected = {
        "hd_mm": metrics.compute_hausdorff_distance(a, b, spacing=spacing),
        "hd_directed_mm": metrics.compute_hausdorff_distance(b, a, directed=True, spacing=spacing),
        "assd_mm": metrics.compute_average_surface_distance(a, b, symmetric=True, spacing=spacing),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(
        {n: float(v) for n, v in expected.items()}, rel=1e-4
    )
    directed = [
        metrics.compute_hausdorff_distance(x, y, percentile=95, directed=True, spacing=spacing)
        for x, y in ((a, b), (b, a))
    ]
    assert min(directed) <= actual["hd95_mm"] + 1e-4 <= max(directed) + 2e-4


def test_missed_and_failed_cases_count_as_zero_dice(command, tmp_path):
    for case in ("good", "absent", "empty", "moved"):
        write_image(tmp_path / f"labels/{case}.nrrd", make_block(10), AFFINE)
    write_image(
        tmp_path / "predictions/good/mask.nii.gz",
        *reorder_axes(make_block(15), AFFINE, (2, 0, 1), (-1, 1, -1)),
    )
    write_image(tmp_path / "predictions/empty/mask.nrrd", make_block(0), AFFINE)
    write_image(
        tmp_path / "predictions/moved/mask.nrrd", make_block(10), make_affine((1, 1, 2), (0, 0, 0))
    )
    output = command(
        "evaluate", tmp_path / "predictions", tmp_path / "labels", "-o", tmp_path, code=1
    )
    rows = read_table(tmp_path / "metrics.csv")
    assert "another grid" in rows["moved"]["message"]
    assert rows["moved"]["message"] in output
    assert {case: (row["status"], float(row["dice"])) for case, row in rows.items()} == {
        "absent": ("missed", 0),
        "empty": ("missed", 0),
        "good": ("ok", 0.8),
        "moved": ("failed", 0),
    }
    summary = read_table(tmp_path / "summary.csv")
    assert (summary["dice"]["cases"], float(summary["dice"]["mean"])) == ("4", 0.2)


def test_spacing_of_one_gives_voxels(command, tmp_path):
    a, b = (
        write_image(tmp_path / f"{n}.nrrd", make_block(n), make_affine((3, 1, 1))) for n in (15, 10)
    )
    for spacing, distance in (([], 15), (["--spacing", 1, 1, 1], 5)):
        command("evaluate", a, b, "-o", tmp_path, "--no-report", *spacing)
        assert float(read_table(tmp_path / "metrics.csv")["10"]["hd_mm"]) == distance


def test_empty_directory_is_usage_error(command, tmp_path, labelled):
    assert "holds no predictions" in command("evaluate", tmp_path, labelled, "-o", tmp_path, code=2)
    assert "holds no labels" in command("evaluate", labelled, tmp_path, "-o", tmp_path, code=2)


@pytest.mark.parametrize("axis_order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)])
def test_diameter_is_anteroposterior_in_any_axis_order(command, tmp_path, axis_order):
    masks = dict(zip(("deep", "wide", "label"), np.zeros((3, 30, 30, 12), bool), strict=True))
    masks["deep"][2:12, 2:22, 1:11] = masks["wide"][2:28, 2:18, 1:11] = True
    masks["label"][2:12, 2:18, 1:11] = True
    for name, mask in masks.items():
        stored = reorder_axes(mask, make_affine((1, 1.5, 2)), axis_order, (1, -1, 1))
        write_image(tmp_path / name / "a.nrrd", *stored)
    command("evaluate", *(tmp_path / name for name in masks), "-o", tmp_path, "--no-report")
    rows = read_table(tmp_path / "metrics.csv")
    for name, error_mm in (("deep", 6), ("wide", 0)):
        assert float(rows[name]["label_diameter_mm"]) == pytest.approx(24, abs=0.1)
        assert float(rows[name]["diameter_error_mm"]) == pytest.approx(error_mm, abs=0.1)


@pytest.fixture
def measured_masks(monkeypatch):
    """The masks whose diameter `evaluate` computes."""
    masks = []

    def record_mask(mask, affine):
        masks.append(mask)
        return measure_ap_diameter_mm(mask, affine)

    monkeypatch.setattr(diameters, "measure_ap_diameter_mm", record_mask)
    return masks


@pytest.fixture
def atrium_study(command, tmp_path):
    """A directory with `labels`, dilated `masks`, and the output of `surface` for those, `out`."""
    label, affine = make_atrium(spacing=(2, 2, 2))
    write_image(tmp_path / "labels/a.nrrd", label, affine)
    write_image(tmp_path / "masks/a.nrrd", ndimage.binary_dilation(label), affine)
    command("surface", tmp_path / "masks", "-o", tmp_path / "out")
    return tmp_path


def test_stored_and_label_diameters_are_not_recomputed(command, atrium_study, measured_masks):
    paths = (atrium_study / name for name in ("out", "masks", "labels"))
    command("evaluate", *paths, "-o", atrium_study / "scores", "--no-report")
    assert len(measured_masks) == 2  # the label and the mask without a record
    rows = read_table(atrium_study / "scores/metrics.csv")
    assert rows["out"] == rows["masks"] | {"prediction": "out"}
    assert float(rows["out"]["diameter_error_mm"]) == pytest.approx(4, abs=1)


@pytest.mark.parametrize("change", ["none", "mask", "spacing", "release", "parts"])
def test_stored_diameter_is_used_only_if_current(command, atrium_study, change):
    case_directory = atrium_study / "out/a"
    fields = {"release": {"atriumseg_version": "0.5.9"}, "parts": {"users_parts": True}}
    record = read_result_json(case_directory) | {"ap_diameter_mm": 77.0} | fields.get(change, {})
    (case_directory / "result.json").write_text(json.dumps(record))
    if change == "mask":
        write_image(case_directory / "mask.nrrd", *read_image(atrium_study / "labels/a.nrrd"))
    options = ["--no-report", *(["--spacing", 2.2, 2.2, 2.2] if change == "spacing" else [])]
    command("evaluate", atrium_study / "out", atrium_study / "labels", "-o", atrium_study, *options)
    diameter_mm = float(read_table(atrium_study / "metrics.csv")["a"]["predicted_diameter_mm"])
    # The body is 20 voxels deep in the label, and 22 in the dilated mask.
    expected_mm = {"none": 77, "mask": 40, "spacing": 48.4}.get(change, 44)
    assert diameter_mm == pytest.approx(expected_mm, abs=0.1)


def test_hausdorff_voxel_is_found_on_either_surface():
    spiked = make_block(10)
    spiked[12:20, 4, 7] = True
    for pair in ((spiked, make_block(10)), (make_block(10), spiked)):
        assert find_hausdorff_voxel(*pair, AFFINE).tolist() == [19, 4, 7]


def test_agreement_matches_analytic_values():
    volumes = Agreement(np.array([10.0, 20, 30]), np.array([11.0, 23, 35]))
    assert (volumes.bias, volumes.correlation) == pytest.approx((3, 1))
    assert volumes.limits == pytest.approx((3 - 1.96 * 2, 3 + 1.96 * 2))
    assert Agreement(np.array([1.0, 2, 3]), np.array([1.0, 3, 2])).correlation == pytest.approx(0.5)
    single_case = Agreement(np.array([10.0]), np.array([12.0]))
    assert (single_case.bias, single_case.limits, single_case.correlation) == (2, None, None)


def test_prediction_sets_are_paired_by_case(command, tmp_path):
    """The second set is always one voxel longer, which only a paired interval detects."""
    for case, length in enumerate((8, 12, 16, 20)):
        for directory, extra in (("labels", 0), ("a/out", case), ("b/out", case + 1)):
            write_image(tmp_path / f"{directory}/{case}.nrrd", make_block(length + extra), AFFINE)
    write_image(tmp_path / "c/3.nrrd", make_block(20), AFFINE)
    a, *others = (tmp_path / name for name in ("a/out", "b/out", "c", "labels"))
    command("evaluate", a, *others, "-o", tmp_path / "scores", "--no-report")
    rows = read_table(tmp_path / "scores/comparison.csv")
    assert list(rows) == ["a/out", "b/out", "c"]
    first, longer, partial = rows.values()
    assert (float(first["hd_mm"]), first["hd_mm_difference"]) == (1.5, "")
    assert {float(longer[f"hd_mm_difference{end}"]) for end in ("", "_ci95_low", "_ci95_high")} == {
        1
    }
    assert [float(partial[key]) for key in ("missed", "dice", "hd_mm_difference")] == [3, 0.25, -3]
    assert "given twice" in command("evaluate", a, a, others[-1], "-o", tmp_path, code=2)


def test_stale_comparison_is_backed_up(command, tmp_path):
    a, b, labels = (
        write_image(tmp_path / f"{name}/0.nrrd", make_block(8), AFFINE).parent for name in "abl"
    )
    command("evaluate", a, b, labels, "-o", tmp_path / "scores", "--no-report")
    command("evaluate", a, labels, "-o", tmp_path / "scores", "--no-report")
    assert not (tmp_path / "scores/comparison.csv").exists()
    assert list(read_table(tmp_path / "scores/comparison.kept1.csv")) == ["a", "b"]


def test_lascarqs_entry_is_paired_by_directory(command, tmp_path):
    for case, length in (("test_1", 10), ("test_2", 15)):
        label = make_block(length)
        write_image(tmp_path / f"data/{case}/atriumSegImgMO.nii.gz", label * 420.0, AFFINE)
        write_image(tmp_path / f"entry/{case}/LA_predict.nii.gz", label, AFFINE)
        write_image(tmp_path / f"entry/{case}/scar_predict.nii.gz", make_block(2), AFFINE)
    command("evaluate", tmp_path / "entry", tmp_path / "data", "-o", tmp_path, "--no-report")
    rows = read_table(tmp_path / "metrics.csv")
    assert {case: float(row["dice"]) for case, row in rows.items()} == {"test_1": 1, "test_2": 1}


@pytest.mark.parametrize("is_label_oversampled", [False, True])
def test_oversampled_mask_is_scored_on_the_other_grid(command, tmp_path, is_label_oversampled):
    fine_affine = AFFINE @ make_affine((0.5, 0.5, 0.5), (-0.25, -0.25, -0.25))
    fine = np.kron(make_block(15), np.ones((2, 2, 2), np.uint8))
    paths = [
        write_image(tmp_path / "a.seg.nrrd", fine, fine_affine),
        write_image(tmp_path / "a.nrrd", make_block(10), AFFINE),
    ]
    command("evaluate", *paths[:: -1 if is_label_oversampled else 1], "-o", tmp_path, "--no-report")
    assert float(read_table(tmp_path / "metrics.csv")["a"]["dice"]) == pytest.approx(0.8)
