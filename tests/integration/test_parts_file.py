"""parts.nrrd, and user edits to it."""

import shutil

import nrrd
import numpy as np
import pytest

from atria import make_atrium
from atriumseg.support.diagnostics import Code
from helpers import read_codes, read_image, read_result_json, write_image

LIPV, RSPV, RIPV = 3, 4, 5


@pytest.fixture(scope="module")
def atrium():
    return make_atrium(spacing=(1.5, 1.5, 1.5))


@pytest.fixture
def case(command, tmp_path, atrium):
    command("surface", write_image(tmp_path / "in/a.nrrd", *atrium), "-o", tmp_path / "out")
    return tmp_path / "out/a"


def swap_right_veins(parts):
    return np.select([parts == RSPV, parts == RIPV], [RIPV, RSPV], parts.astype(int)).astype(
        np.uint8
    )


def assert_swapped(after, before):
    for first, second in (("rspv", "ripv"), ("ripv", "rspv"), ("laa", "laa")):
        assert after[f"{first}_ostium_long_mm"] == pytest.approx(
            before[f"{second}_ostium_long_mm"], abs=1.2
        )
    assert before["rspv_ostium_long_mm"] > before["ripv_ostium_long_mm"] + 2.5
    assert after["volume_ml"] == before["volume_ml"]


def test_parts_cover_mask_and_have_slicer_names(case, atrium):
    parts, header = nrrd.read(str(case / "parts.nrrd"))
    assert np.array_equal(parts > 0, atrium[0])
    assert np.allclose(read_image(case / "parts.nrrd")[1], atrium[1])
    assert set(np.unique(parts)) == set(range(7))
    names = {int(header[f"Segment{n}_LabelValue"]): header[f"Segment{n}_Name"] for n in range(8)}
    assert (names[1], names[LIPV], names[6]) == ("Body", "Left inferior vein", "Appendage")
    assert len({header[f"Segment{n}_Color"] for n in range(8)}) == 8
    assert read_result_json(case)["laa_volume_ml"] == pytest.approx(
        (parts == 6).sum() * 1.5**3 / 1000
    )


def test_edited_parts_are_used_until_mask_changes(command, case):
    before, (parts, header) = read_result_json(case), nrrd.read(str(case / "parts.nrrd"))
    nrrd.write(str(case / "parts.nrrd"), swap_right_veins(parts), header)
    saved = (case / "parts.nrrd").read_bytes()
    for extra_arguments in ((), ("--format", "stl"), ("--edge-length", 3)):
        command("surface", case.parent, "-o", case.parent, *extra_arguments)
        assert_swapped(read_result_json(case), before)
        assert (case / "parts.nrrd").read_bytes() == saved
    command("surface", case.parent, "-o", case.parents[1] / "copy")
    assert_swapped(read_result_json(case.parents[1] / "copy/a"), before)

    mask, affine = read_image(case / "mask.nrrd")
    mask[tuple(np.argwhere(mask)[0])] = 0
    write_image(case / "mask.nrrd", mask, affine)
    command("surface", case.parent, "-o", case.parent)
    assert Code.PARTS_BACKED_UP in read_codes(case)
    assert (
        read_result_json(case)["rspv_ostium_long_mm"]
        > read_result_json(case)["ripv_ostium_long_mm"]
    )
    assert (case / "parts.kept1.nrrd").read_bytes() == saved


def test_slicer_segmentation_is_read_by_segment_name(command, case):
    """Slicer crops the file, renumbers the segments, and stores overlapping ones in layers."""
    before, (parts, affine) = read_result_json(case), read_image(case / "parts.nrrd")
    start = np.argwhere(parts).min(axis=0)
    parts = parts[start[0] :, start[1] :, start[2] :]
    titles = {6: "Appendage", RSPV: "Right inferior vein", RIPV: "right superior vein "}
    titles |= {2: "lspv", LIPV: "Left inferior vein"}
    layers = np.array([parts > 0, np.select([parts == value for value in titles], range(1, 6))])
    segments = [("Body", 0, 1), *((title, 1, n + 1) for n, title in enumerate(titles.values()))]
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([np.full(3, np.nan), affine[:3, :3].T]),
        "space origin": (affine @ [*start, 1])[:3],
    }
    for number, values in enumerate(segments):
        keys = (f"Segment{number}_{key}" for key in ("Name", "Layer", "LabelValue"))
        header |= dict(zip(keys, map(str, values), strict=True))
    nrrd.write(str(path := case / "Segmentation.seg.nrrd"), layers.astype(np.uint8), header)
    command("surface", path, "-o", case.parent)
    assert_swapped(read_result_json(case), before)
    command("surface", case.parent, "-o", case.parent, "--format", "stl")
    assert_swapped(read_result_json(case), before)

    nrrd.write(str(path), layers.astype(np.uint8), header | {"Segment2_Name": "Segment_9"})
    assert "'Segment_9' is no part" in command("surface", path, "-o", case.parent, code=1)
    assert_swapped(read_result_json(case), before)


def test_nifti_parts_are_written_and_accepted_as_input(command, tmp_path, atrium):
    command("surface", write_image(tmp_path / "a.nii.gz", *atrium), "-o", tmp_path / "out")
    parts, affine = read_image(tmp_path / "out/a/parts.nii.gz")
    path = write_image(tmp_path / "b_parts.nii.gz", swap_right_veins(parts), affine)
    command("surface", path, "-o", tmp_path / "out")
    assert_swapped(read_result_json(tmp_path / "out/b"), read_result_json(tmp_path / "out/a"))
    assert np.array_equal(read_image(tmp_path / "out/b/parts.nii.gz")[0], swap_right_veins(parts))
    write_image(path, 20 * parts, affine)
    assert "but parts are 1 to 8" in command("surface", path, "-o", tmp_path / "out", code=1)


def test_segment_preserves_edited_parts_and_skips_parts_inputs(command, tmp_path, phantom):
    shutil.copy(phantom.path, tmp_path)
    command("segment", tmp_path, "-o", out := tmp_path / "out")
    parts, header = nrrd.read(str(path := out / "chest/parts.nrrd"))
    nrrd.write(str(path), swap_right_veins(parts), header)
    shutil.copy(path, tmp_path)
    assert "[1/1] chest: check: skipped" in command("segment", tmp_path, "-o", out)
    assert np.array_equal(read_image(path)[0], swap_right_veins(parts))
