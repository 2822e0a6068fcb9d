"""A wrong size, side or field is corrected or flagged, in every command."""

import numpy as np
import pytest
from nibabel.affines import from_matvec, voxel_sizes
from scipy import ndimage

import atriumseg
from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.app.phantom import make_phantom
from atriumseg.geometry.image import AXIS_ORDERS, compute_bounding_box
from atriumseg.io.axes import get_axis_codes, override_orientation, reorient_image
from atriumseg.io.read import read_scan
from atriumseg.io.scan import LabelMap, Scan
from atriumseg.qc.header import correct_geometry_from_label
from atriumseg.support import workflow
from atriumseg.support.diagnostics import (
    Code,
    list_codes,
)
from helpers import (
    compute_centre_mm,
    compute_dice,
    make_affine,
    read_image,
    read_result_json,
    read_table,
    read_vtk,
    reorder_axes,
    write_image,
)

CHALLENGE_MM = np.array([0.625, 0.625, 1.25])


def get_parameters(record, code):
    """Return the parameters of the only diagnostic with `code` in the stored `record`."""
    (entry,) = (entry for entry in record["diagnostics"] if entry["code"] == code)
    return entry["parameters"]


def volume_ml(mask, affine):
    return mask.sum() * abs(np.linalg.det(affine)) / 1000


def infer_geometry(label, affine):
    return correct_geometry_from_label(LabelMap(label, affine, affine, "label"), label)


@pytest.fixture
def surface(command, tmp_path):
    """The record that `surface` makes of a mask."""

    def run(mask, affine, *options, name="a"):
        command(
            "surface", write_image(tmp_path / f"{name}.nrrd", mask, affine), "-o", out, *options
        )
        return read_result_json(out / name)

    out = tmp_path / "out"
    return run


@pytest.fixture(scope="module")
def challenge():
    """The middle of a chest in the challenge's voxels: 88 slices of 0.625 × 0.625 × 1.25 mm."""
    scan, label = make_phantom(0, (144, 128, 44))
    return [a.repeat(2, 0).repeat(2, 1).repeat(2, 2) for a in (scan.array, label)]


def widen_field(array):
    return np.pad(array, ((144, 144), (160, 160), (0, 0)))


# Each takes the voxels to a file's voxels, and gives that file's header.
PLACEHOLDERS = {
    "cropped": lambda a: (a, np.eye(4)),
    "halved": lambda a: (a[::2, ::2], np.diag([2.0, 2, 1, 1])),
    "every second slice": lambda a: (a[..., ::2], np.diag([1.0, 1, 2, 1])),
    "cut to 66 slices": lambda a: (widen_field(a[..., 11:77]), np.eye(4)),
    "reoriented": lambda a: reorder_axes(a, np.eye(4), (2, 0, 1), (-1, 1, -1)),
    "recentred": lambda a: (widen_field(a), from_matvec(np.eye(3), [-288, -288, -44])),
}


@pytest.mark.parametrize("change", PLACEHOLDERS)
def test_challenge_placeholder_is_corrected_after_common_edits(
    tmp_path, surface, challenge, change
):
    (image, header), (label, _) = map(PLACEHOLDERS[change], challenge)
    true_ml = challenge[1].sum() * CHALLENGE_MM.prod() / 1000
    result = atriumseg.segment(write_image(tmp_path / "scan.nrrd", image, header))
    assert result.status == "ok"
    assert result.measurements["volume_ml"] == pytest.approx(true_ml, rel=0.1)
    record = surface(label, header)
    assert (record["status"], record["volume_ml"]) == ("ok", pytest.approx(true_ml, rel=1e-3))


def test_challenge_scan_with_44_slices_does_not_double_volume(tmp_path, surface, challenge):
    image, label = (widen_field(a[..., 30:74]) for a in challenge)
    true_ml = label.sum() * CHALLENGE_MM.prod() / 1000
    result = atriumseg.segment(write_image(tmp_path / "scan.nrrd", image, np.eye(4)))
    assert result.measurements["volume_ml"] == pytest.approx(true_ml, rel=0.1)
    assert surface(label, np.eye(4))["volume_ml"] == pytest.approx(true_ml)


def test_placeholder_without_challenge_extent_is_not_corrected(surface, challenge, tmp_path):
    label = challenge[1][compute_bounding_box(challenge[1], 2)]
    record = surface(label, np.eye(4))
    assert (record["status"], record["volume_ml"], record["ap_diameter_mm"]) == (
        "check",
        None,
        None,
    )
    assert record["diagnostics"][0]["code"] == Code.SCALE_MISMATCH
    assert record["diagnostics"][0]["parameters"]["challenge_spacing_mm"] == list(CHALLENGE_MM)
    assert read_table(tmp_path / "out/results.csv")["a"]["volume_ml"] == ""
    record = surface(label, np.eye(4), "--spacing", *CHALLENGE_MM)
    assert (record["status"], record["volume_ml"]) == ("ok", pytest.approx(label.sum() / 2048))


def test_evaluate_and_train_validate_label_header(command, tmp_path, challenge):
    image, label = challenge
    box = compute_bounding_box(label, 6)
    for case, selection in (("corrected", slice(None)), ("unknown", box)):
        write_image(tmp_path / f"{case}/{case}.nrrd", image[selection], np.eye(4))
        write_image(tmp_path / f"{case}/{case}_label.nrrd", label[selection], np.eye(4))
        write_image(tmp_path / f"masks/{case}.nrrd", label[selection], np.eye(4))
        command("evaluate", tmp_path / "masks", tmp_path / case, "-o", tmp_path / f"{case}/.s")
    corrected, unknown = (
        read_table(tmp_path / f"{c}/.s/metrics.csv")[c] for c in ("corrected", "unknown")
    )
    assert float(corrected["label_volume_ml"]) == pytest.approx(label.sum() / 2048)
    assert [unknown[key] for key in ("status", "dice", "label_volume_ml", "hd_mm")] == [
        "check",
        "1.0",
        "",
        "",
    ]
    parser = workflow.load_config("train", {"dataset_dir": tmp_path / "corrected"})
    size_mm = 2 * parser.get_parsed_content("train::dataset")[0]["subject"].half_size_mm
    assert size_mm == pytest.approx(label[compute_bounding_box(label)].shape * CHALLENGE_MM, abs=2)
    said = command("train", tmp_path / "unknown", "-o", tmp_path / "run", "--steps", 1, code=1)
    assert "unknown.nrrd: " in said and "--spacing" in said


def test_true_1_mm_header_of_88_slices_is_accepted(tmp_path, surface):
    scan, label = make_phantom(0, (150, 130, 88), (1.0, 1.0, 1.0))
    result = atriumseg.segment(write_image(tmp_path / "scan.nrrd", scan.array, np.eye(4)))
    assert (result.status, result.messages) == ("ok", [])
    assert result.measurements["volume_ml"] == pytest.approx(label.sum() / 1000, rel=0.1)
    assert surface(label, np.eye(4))["status"] == "ok"


@pytest.mark.parametrize("seed", range(24))
def test_any_wrong_voxel_size_leaves_a_mask_unmeasured(phantom, seed):
    rng = np.random.default_rng(seed)
    wrong = np.array([(1, 0), (0, 1), (1, 1)][seed % 3]) * rng.choice([-1, 1], 2)
    in_plane, between = (np.array([1.6, 2]) * (1 + (seed > 11) * rng.random(2))) ** wrong
    storage = rng.permutation(3), rng.choice([-1, 1], 3)
    header = phantom.affine @ np.diag([in_plane, in_plane, between, 1])
    _, validation = infer_geometry(*reorder_axes(phantom.label, header, *storage))
    assert not validation.has_valid_scale
    assert validation.warnings[0].code is Code.SCALE_MISMATCH


@pytest.mark.parametrize("zoom", [(1.6, 1.6, 1), (0.6, 0.6, 1), (1, 1, 0.5), (2, 2, 2)])
def test_wrong_voxel_size_withholds_measurements(tmp_path, phantom, zoom):
    header = phantom.affine @ np.diag([*zoom, 1])
    try:
        result = atriumseg.segment(write_image(tmp_path / "a.nrrd", phantom.array, header))
    except atriumseg.AtriumsegError as error:
        assert min(zoom) < 1 and "give spacing=" in str(error)  # too small to be found
    else:
        assert (result.status, set(result.measurements.values())) == ("check", {None})
        assert {Code.SCALE_MISMATCH, Code.IMPLAUSIBLE_VOLUME} & set(list_codes(result.diagnostics))


@pytest.mark.parametrize(
    ("ml", "status"), [(24, "check"), (60, "ok"), (200, "ok"), (1043, "check")]
)
def test_surface_checks_the_volume(surface, phantom, ml, status):
    zoom = np.cbrt(ml / volume_ml(phantom.label, phantom.affine))
    record = surface(phantom.label, phantom.affine @ np.diag([zoom, zoom, zoom, 1]))
    assert record["status"] == status
    assert record["volume_ml"] == (pytest.approx(ml) if status == "ok" else None)


@pytest.mark.parametrize("order", range(48))
def test_every_axis_order_is_inferred_from_mask(phantom, order):
    scan, validation = infer_geometry(
        phantom.label, from_matvec(AXIS_ORDERS[order]) @ phantom.affine
    )
    assert scan.affine == pytest.approx(phantom.affine)
    mirrored = np.array_equal(AXIS_ORDERS[order], np.diag([-1, 1, 1]))
    assert list_codes(validation.warnings) == ([Code.ORIENTATION_MIRRORED] if mirrored else [])


def test_reversed_oblique_slices_are_mirrored_in_their_plane():
    true = make_affine((1, 1.2, 3), degrees=(14, -9, 20))
    scan = Scan(np.zeros((2, 2, 2)), true, true, "")
    expected = true[:3, :3] * (1, 1, -1)
    assert reorient_image(scan, np.diag([1, 1, -1])).affine[:3, :3] == pytest.approx(expected)
    assert override_orientation(scan, "LPI").affine[:3, :3] == pytest.approx(expected)
    other = override_orientation(scan, "ASR").affine
    assert (get_axis_codes(other), voxel_sizes(other)) == ("ASR", pytest.approx([1, 1.2, 3]))


def test_reversed_slices_give_an_upright_copy_in_every_format(command, tmp_path, phantom, clean):
    path = write_image(tmp_path / "a.nrrd", phantom.array[..., ::-1], phantom.affine)
    command("segment", path, "-o", tmp_path / "out", "--format", "vtp", "stl", "ply", "carp")
    case = tmp_path / "out/a"
    assert read_result_json(case)["status"] == "ok"
    assert (
        get_parameters(read_result_json(case), Code.ORIENTATION_OVERRIDDEN)["orientation"] == "LPI"
    )
    assert compute_dice(read_image(case / "mask.nrrd")[0][..., ::-1], clean.mask) > 0.99
    suffixes = {path.suffix for path in case.glob("surface_anatomical.*")}
    assert suffixes == {".vtk", ".vtp", ".stl", ".ply", ".pts", ".elem"}
    points_mm = np.loadtxt(case / "surface_anatomical.pts", skiprows=1) / 1000
    upright = read_vtk(case / "surface_anatomical.vtk")
    assert points_mm == pytest.approx(upright.vertices, abs=1e-3)
    expected = clean.surface.points - compute_centre_mm(clean.mask, phantom.affine)
    tip = expected[expected[:, 1].argmin()]  # of the appendage, which is above the middle
    assert points_mm[points_mm[:, 1].argmin()] - upright.center_mass == pytest.approx(tip, abs=3)


def test_mirrored_scan_is_flagged_until_orientation_is_given(command, tmp_path, phantom, clean):
    path, out = (
        write_image(tmp_path / "a.nrrd", phantom.array[::-1], phantom.affine),
        tmp_path / "out",
    )
    command("segment", path, "-o", out)
    assert compute_dice(read_image(out / "a/mask.nrrd")[0][::-1], clean.mask) > 0.99
    command("surface", out / "a/mask.nrrd", "-o", tmp_path / "again")
    for record in (read_result_json(out / "a"), read_result_json(tmp_path / "again/a")):
        assert record["status"] == "check"
        assert get_parameters(record, Code.ORIENTATION_MIRRORED) == {"orientation": "RPS"}
    command("surface", out / "a/mask.nrrd", "-o", out, "--orientation", "RPS")
    assert (
        read_result_json(out / "a")["status"]
        == atriumseg.segment(path, orientation="rps").status
        == "ok"
    )
    assert "three letters" in command("segment", path, "-o", out, "--orientation", "LRS", code=2)


@pytest.mark.parametrize("with_image", [False, True])
def test_surface_corrects_decathlon_axes(tmp_path, surface, phantom, with_image):
    image, label = (a[::-1, ::-1].transpose(1, 2, 0) for a in (phantom.array, phantom.label))
    header = np.diag([-1.8, -3, 1.8, 1])
    options = ["--image", write_image(tmp_path / "scans/s.nrrd", image, header)] * with_image
    record, expected = (
        surface(label, header, *options),
        surface(phantom.label, phantom.affine, name="b"),
    )
    assert record["status"] == "ok"
    assert record["ap_diameter_mm"] == pytest.approx(expected["ap_diameter_mm"], abs=0.1)


@pytest.mark.parametrize("defect", ["bare", "padded", "resampled", "a corner"])
def test_truncated_atrium_is_flagged(tmp_path, surface, phantom, defect):
    middle = np.median(np.argwhere(phantom.label), axis=0).astype(int)
    top = int(np.quantile(np.nonzero(phantom.label)[2], 0.75))

    def cut(array):
        if defect == "a corner":
            array = array.copy()
            array[middle[0] :, :, middle[2] :] = 0
            return array
        slab = np.pad(array[..., :top], ((0, 0), (0, 0), (0, 14 * (defect != "bare"))))
        return (
            ndimage.affine_transform(slab.astype("f4"), tilt, order=1)
            if defect == "resampled"
            else slab
        )

    tilt = (
        np.linalg.inv(phantom.affine)
        @ make_affine(origin=(0, 0, 0), degrees=(9, 6, 0))
        @ phantom.affine
    )
    header = phantom.affine @ tilt if defect == "resampled" else phantom.affine
    path = write_image(tmp_path / "scans/s.nrrd", cut(phantom.array), header)
    result = atriumseg.segment(path)
    record = surface(cut(phantom.label) > 0.5, header, *["--image", path] * (defect == "a corner"))
    assert (result.status, record["status"]) == ("check", "check")
    truncation_codes = {Code.TRUNCATED_BY_SCAN, Code.FLAT_FACE}
    assert truncation_codes & set(list_codes(result.diagnostics))
    assert truncation_codes & {entry["code"] for entry in record["diagnostics"]}


def test_unpainted_slice_is_flagged(surface, phantom):
    label, middle = phantom.label.copy(), int(np.median(np.nonzero(phantom.label)[2]))
    label[..., middle] = False
    record = surface(label, phantom.affine)
    assert (record["status"], record["body_volume_ml"]) == ("check", None)
    assert get_parameters(record, Code.UNPAINTED_SLICES) == {"slices": [middle]}
    label[..., ::2] = False
    assert surface(label, phantom.affine)["volume_ml"] is None


def test_ct_intensities_are_flagged(tmp_path, phantom):
    hounsfield = np.interp(phantom.array, [0, 15, 45, 120, 255], [-1000, -850, 30, 350, 900])
    result = atriumseg.segment(
        write_image(tmp_path / "a.nrrd", hounsfield.astype("i2"), phantom.affine)
    )
    assert result.status == "check"
    assert Code.CT_INTENSITIES in list_codes(result.diagnostics)


@pytest.mark.parametrize(("axis", "quantile"), [(0, 0.5), (1, 0.5), (2, 0.5), (2, 1)])
def test_blank_slices_in_or_beside_mask_are_flagged(phantom, axis, quantile):
    """Either defect, the mask has no gap to show for them."""
    scan, mask = read_scan(phantom.path), phantom.label > 0
    middle = int(np.quantile(np.argwhere(mask)[:, axis], quantile)) + 1
    assert Code.BLANK_SLICES not in list_codes(
        analyse_segmentation("a", Segmentation(scan, mask), Options()).diagnostics
    )
    np.moveaxis(scan.array, axis, 0)[middle : middle + 2] = 0
    result = analyse_segmentation("a", Segmentation(scan, mask), Options())
    assert result.status == "check"
    blank = [d.parameters for d in result.diagnostics if d.code is Code.BLANK_SLICES]
    assert blank == [{"slices": [middle, middle + 1]}]
