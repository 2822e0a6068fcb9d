"""Other tools' layouts, and the roles that only a file's content determines."""

import numpy as np
import pytest
import SimpleITK as sitk

from atriumseg.datasets.cases import (
    Case,
    LabelledCase,
    find_adjacent_scans,
    find_labelled_cases,
    find_mask_files,
    find_scans,
    index_by_case,
    name_scans,
)
from atriumseg.io import content
from atriumseg.support.errors import AtriumsegError
from helpers import make_affine, write_image

AFFINE = make_affine((2, 2, 2))
SCAN = np.random.default_rng(0).integers(0, 900, (20, 20, 20)).astype(np.int16)
MASK = np.pad(np.ones((8, 8, 8), np.int16), 6)
MASK[6:8] *= 3


def write_files(directory, scans=(), masks=()):
    for paths, array in ((scans, SCAN), (masks, MASK)):
        for path in paths:
            write_image(directory / path, array, AFFINE)


@pytest.mark.parametrize(
    ("case", "scan", "label", "other_scans", "other_masks"),
    [
        ("MBAS_1", "T/MBAS_1/MBAS_1_gt.nii.gz", "T/MBAS_1/MBAS_1_label.nii.gz", [], []),
        ("p1", "p1.nii.gz", "p1_gt.nii.gz", [], []),
        ("p1", "p1.nii.gz", "labels/final/p1.nii.gz", [], ["labels/original/p1.nii.gz"]),
        ("p1", "p1.nrrd", "labels/final/p1.seg.nrrd", [], []),
        (
            "p1",
            "p1/dcm-LGE-3D_IR.nii",
            "p1/PVeinsCroppedImage.nii",
            ["p1/dcm-MRA-TWIST.nii"],
            ["p1/LA.nii", "p1/LA-reg.nii", "p1/prodVeins.nii", "p1/undeclared.nii"],
        ),
        ("p1", "p1/dcm-LGE-x.nii", "p1/LA-reg.nii", [], ["p1/LA.nii", "p1/LA-cemrgnet.nii"]),
        ("p1", "p1.nrrd", "p1_label.nrrd", [], ["p1_scar.nrrd"]),
    ],
)
def test_layout_is_the_same_for_every_command(
    tmp_path, case, scan, label, other_scans, other_masks
):
    write_files(tmp_path, [scan, *other_scans], [label, *other_masks])
    scan, label = tmp_path / scan, tmp_path / label
    assert name_scans(find_scans(tmp_path)) == [Case(case, scan)]
    assert find_labelled_cases(tmp_path) == [LabelledCase(case, scan, label)]
    assert index_by_case(find_mask_files(tmp_path)) == {case: label}
    assert find_adjacent_scans({case: label}) == {case: scan}


@pytest.mark.parametrize(
    ("scan", "label"), [("p1.nrrd", "p1_atrium.nrrd"), ("p1/chest.nrrd", "p1/mask.nrrd")]
)
def test_label_without_its_scans_key_is_paired(tmp_path, scan, label):
    write_files(tmp_path, [scan], [label])
    scan, label = tmp_path / scan, tmp_path / label
    assert find_mask_files(tmp_path) == [label]
    assert [(c.image, c.label) for c in find_labelled_cases(tmp_path)] == [(scan, label)]
    assert find_adjacent_scans({"case": label}) == {"case": scan}


def test_unrelated_mask_is_not_paired(tmp_path):
    write_files(tmp_path, ["p1.nrrd"], ["p12.nrrd"])
    assert find_adjacent_scans({"p12": tmp_path / "p12.nrrd"}) == {}
    with pytest.raises(AtriumsegError, match=r"^p1: no label"):
        find_labelled_cases(tmp_path)


def test_unreviewed_prediction_is_no_reference_label(tmp_path):
    originals = ["labels/original/a.nii", "labels/original/b.nii"]
    write_files(tmp_path, ["a.nii", "b.nii"], ["labels/final/a.nii", *originals])
    assert [case.name for case in find_labelled_cases(tmp_path)] == ["a"]
    assert find_mask_files(tmp_path) == [tmp_path / "labels/final/a.nii"]
    assert list(index_by_case(find_mask_files(tmp_path / "labels/original"))) == ["a", "b"]


def test_generic_names_in_one_directory_keep_their_stems(tmp_path):
    write_files(tmp_path, ["p/dcm-LGE-a.nii", "p/dcm-LGE-b.nii"])
    cases = name_scans(find_scans(tmp_path))
    assert [case.name for case in cases] == ["p_dcm-LGE-a", "p_dcm-LGE-b"]


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".hdr"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_content_decides_and_a_scan_is_not_loaded(tmp_path, monkeypatch, suffix, dtype):
    for stem, array in {"a": SCAN % 256, "b": MASK}.items():
        image = sitk.GetImageFromArray(array.astype(dtype))
        sitk.WriteImage(image, tmp_path / f"{stem}{suffix}", useCompression=suffix != ".hdr")
    assert find_scans(tmp_path) == [tmp_path / f"a{suffix}"]
    assert find_mask_files(tmp_path) == [tmp_path / f"b{suffix}"]
    monkeypatch.delattr(content, "read_volume")
    assert not content.contains_labels(tmp_path / f"a{suffix}")
    assert not content.contains_intensities(tmp_path / f"b{suffix}")


def test_probability_map_is_a_mask_and_a_normalised_scan_is_not(tmp_path):
    probabilities = write_image(tmp_path / "a_seg.nii", (MASK > 0) * SCAN / 900, AFFINE)
    normalised = write_image(tmp_path / "b_gt.nii", SCAN / 900, AFFINE)
    assert find_mask_files(tmp_path) == [probabilities]
    assert find_scans(tmp_path) == [normalised]


def test_coarsely_quantised_scan_is_distinguished_from_as_many_labels(tmp_path):
    scans = [write_image(tmp_path / name, SCAN % 24, AFFINE) for name in ("a.nii", "b_gt.nii")]
    labels = np.kron(SCAN[:4, :4, :4] % 24, np.ones((5, 5, 5), np.int16))
    mask = write_image(tmp_path / "c.nii", labels, AFFINE)
    assert (find_scans(tmp_path), find_mask_files(tmp_path)) == (scans, [mask])


def test_blank_or_unreadable_file_keeps_the_role_of_its_name(tmp_path):
    blank = write_image(tmp_path / "a.nrrd", 0 * SCAN, AFFINE)
    (damaged := tmp_path / "b.nrrd").write_text("damaged")
    assert find_scans(tmp_path) == find_mask_files(tmp_path) == [blank, damaged]


def test_every_unused_image_is_counted_without_its_name(tmp_path, caplog):
    write_files(tmp_path, ["a.nrrd"], ["Doe.nrrd", "Doe_label.nrrd"])
    for name in ("Doe.png", "Doe.mgz", "Doe.img", "Doe.stl", "Doe.tar.gz", "notes.txt"):
        (tmp_path / name).write_bytes(bytes(200))
    with caplog.at_level("INFO", "atriumseg"):
        assert find_scans(tmp_path) == [tmp_path / "a.nrrd"]
    assert sum(record.args[-1] for record in caplog.records) == 7
    assert "Doe" not in caplog.text
