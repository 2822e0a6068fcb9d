"""The body's diameter, absent parts, and measurements outside their plausible ranges."""

import re

import numpy as np
import pytest
from nibabel.affines import apply_affine

import atriumseg
from atria import DEFAULT_TUBES, RADII, Tube, make_atrium, make_tube
from atriumseg.analysis.measure import measure_ap_diameter_mm
from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.anatomy.measurements import BODY_MEASUREMENTS, PLAUSIBLE_RANGES
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.parts import Part
from atriumseg.io.scan import LabelMap
from atriumseg.qc.ranges import reject_implausible_parts
from atriumseg.support.diagnostics import Code, list_codes
from helpers import DATA, ROOT, needs_data, read_image

SPACING_MM = (1.25, 1.25, 1.25)


def analyse_mask(mask, affine, **arguments):
    return analyse_segmentation(
        "a", Segmentation(LabelMap(mask, affine, affine, "a"), mask, **arguments), Options()
    )


def get_part_labels(result):
    labels = np.zeros(result.mask.shape, np.uint8)
    labels[compute_bounding_box(result.mask)] = result.parts_in_box
    return labels


def get_part_values(result, name):
    return {value for key, value in result.measurements.items() if key.startswith(f"{name}_")}


def get_outliers(result, code):
    """Return the reported value of each outlier in the one diagnostic with `code`."""
    (warning,) = (item for item in result.diagnostics if item.code is code)
    return {key: outlier["value"] for key, outlier in warning.parameters["outliers"].items()}


def load_label(case):
    label, affine = read_image(DATA / "lge/train" / case / "laendo.nrrd")
    return label > 0, affine


@pytest.fixture(scope="module")
def baseline():
    return analyse_mask(*make_atrium(spacing=SPACING_MM))


def test_ap_diameter_excludes_posteriorly_directed_vein():
    vein = make_tube((0.55, 0.8, 0.1), (0.1, 1, 0), 6.0, length=22)
    mask, affine = make_atrium(DEFAULT_TUBES | {"lipv": vein}, SPACING_MM)
    assert mask.sum(axis=1).max() * SPACING_MM[1] > 2 * RADII[1] + 15
    diameter_mm = analyse_mask(mask, affine).measurements["ap_diameter_mm"]
    assert diameter_mm == pytest.approx(2 * RADII[1], abs=1.5)
    assert measure_ap_diameter_mm(mask, affine) == pytest.approx(diameter_mm)


@needs_data
def test_ap_diameter_of_the_real_series():
    result = atriumseg.segment(DATA / "whole/dicom")
    assert result.status == "ok"
    assert result.measurements["ap_diameter_mm"] == pytest.approx(42.5, abs=2.5)


@pytest.mark.parametrize("radius_mm", [10, 12, 14])
def test_corner_of_the_body_is_not_an_appendage(radius_mm):
    corner = make_tube((0.7, -0.45, 0.5), (0.55, -0.7, 0.45), radius_mm, -0.3 * radius_mm)
    result = analyse_mask(*make_atrium(DEFAULT_TUBES | {"laa": corner}, SPACING_MM))
    assert (result.status, get_part_values(result, "laa")) == ("check", {None})
    assert Code.PARTS_MISSING in list_codes(result.diagnostics)
    assert Part.LAA + 1 not in result.parts_in_box


@needs_data
@pytest.mark.parametrize(
    ("case", "part"),
    [
        ("4EPVTT1HPA8U60CDUKXE", Part.LAA),
        ("45C45I6IXAFGNRO067W9", Part.LAA),
        ("FGM5NIWN3URY4HF4WNUW", Part.RSPV),
        ("06SR5RBREL16DQ6M8LWS", Part.RIPV),
    ],
)
def test_erased_part_of_a_real_label_is_not_measured(case, part):
    mask, affine = load_label(case)
    before = analyse_mask(mask, affine)
    after = analyse_mask(mask & (get_part_labels(before) != part + 1), affine)
    assert None not in get_part_values(before, part.key)
    assert (after.status, get_part_values(after, part.key)) == ("check", {None})
    if part == Part.LAA:
        expected_ml = before.measurements["body_volume_ml"]
        assert after.measurements["body_volume_ml"] == pytest.approx(expected_ml, rel=0.01)


def test_appendage_stump_is_not_measured(baseline):
    labels = get_part_labels(baseline)
    indices = np.argwhere(labels == Part.LAA + 1)
    distances_mm = np.linalg.norm(
        apply_affine(baseline.affine, indices) - DEFAULT_TUBES["laa"].end * 1.3, axis=1
    )
    labels[tuple(indices[distances_mm.argsort()[51:]].T)] = Part.BODY + 1  # leaves 0.1 mL
    result = analyse_mask(baseline.mask, baseline.affine, parts=labels)
    assert (result.status, get_part_values(result, "laa")) == ("check", {None})
    assert get_outliers(result, Code.PART_OUT_OF_RANGE) == {"laa_volume_ml": 0.1}
    assert None not in [result.measurements[key] for key in BODY_MEASUREMENTS]


def test_oversized_ostium_in_user_parts_empties_the_vein_and_the_body(baseline):
    labels = get_part_labels(baseline)
    height_mm = baseline.affine[2, 3] + SPACING_MM[2] * np.arange(labels.shape[2])
    labels[(labels == Part.BODY + 1) & (height_mm > 5)] = Part.LSPV + 1
    result = analyse_mask(baseline.mask, baseline.affine, parts=labels)
    assert (result.status, get_part_values(result, "lspv")) == ("check", {None})
    assert "lspv_ostium_area_mm2" in get_outliers(result, Code.PART_OUT_OF_RANGE)
    assert {result.measurements[key] for key in ("left_veins", *BODY_MEASUREMENTS)} == {None}
    for key in ("volume_ml", "right_veins", "ripv_ostium_long_mm"):
        assert result.measurements[key] == pytest.approx(baseline.measurements[key], rel=0.1)


def test_appendage_whose_ostium_crosses_a_wide_lobe_is_not_measured():
    """Nine parallel tubes make a flat lobe that is 43 mm wide."""
    start, end, _ = DEFAULT_TUBES["laa"]
    across = np.cross(end - start, (0, 0, 1))
    offsets = np.linspace(-16, 16, 9)[:, None] * across / np.linalg.norm(across)
    lobe = {i: Tube(0.6 * start + offset, end + offset, 5.5) for i, offset in enumerate(offsets)}
    veins = {name: tube for name, tube in DEFAULT_TUBES.items() if name != "laa"}
    result = analyse_mask(*make_atrium(veins | lobe, SPACING_MM))
    assert (result.status, get_part_values(result, "laa")) == ("check", {None})
    assert 40 < get_outliers(result, Code.PART_OUT_OF_RANGE)["laa_ostium_long_mm"] < 50


def test_implausible_body_is_flagged_and_keeps_its_value(baseline):
    affine = baseline.affine @ np.diag([1, 2, 1, 1])
    scan = LabelMap(baseline.mask, affine, affine, "a", confirmed=frozenset({"spacing"}))
    result = analyse_segmentation("a", Segmentation(scan, baseline.mask), Options())
    assert result.measurements["ap_diameter_mm"] == pytest.approx(4 * RADII[1], abs=3)
    assert 80 < get_outliers(result, Code.CHAMBER_OUT_OF_RANGE)["ap_diameter_mm"] < 90


def test_every_measurement_has_a_range(baseline):
    assert baseline.measurements.keys() == PLAUSIBLE_RANGES.keys()
    assert reject_implausible_parts(baseline.measurements) == (set(), [])


def test_documented_ranges_equal_declared_ranges():
    text = (ROOT / "docs/measurements.md").read_text("utf-8")
    documented = {
        key: (float(minimum), float(maximum))
        for keys, minimum, maximum in re.findall(
            r"^\| (.+) \| ([\d.]+) to ([\d.]+) \|$", text, re.M
        )
        for key in re.findall(r"`(\w+)`", keys)
    }
    derived = ("_ostium_area_mm2", "_ostium_short_mm")
    assert documented == {k: v for k, v in PLAUSIBLE_RANGES.items() if not k.endswith(derived)}
