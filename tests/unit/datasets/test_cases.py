"""Discovery of scans and labels in directories, and case naming."""

import pytest

from atriumseg.datasets.cases import (
    Case,
    LabelledCase,
    find_labelled_cases,
    find_mask_files,
    find_scans,
    name_scans,
)
from atriumseg.support.errors import AtriumsegError


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


@pytest.mark.parametrize(
    ("scan", "label", "unrelated_files", "case"),
    [
        (
            "Training Set/X1/lgemri.nrrd",
            "Training Set/X1/laendo.nrrd",
            ["Training Set/X1/lawall.nrrd", "Training Set/X1/desktop.ini"],
            "X1",
        ),
        (
            "imagesTr/la_003.nii.gz",
            "labelsTr/la_003.nii.gz",
            ["imagesTr/._la_003.nii.gz", "dataset.json"],
            "la_003",
        ),
        ("imagesTr/h_1_0000.nii.gz", "labelsTr/h_1.nii.gz", [], "h_1_0000"),
        (
            "train_1/enhanced.nii.gz",
            "train_1/atriumSegImgMO.nii.gz",
            ["train_1/scarSegImgM.nii.gz"],
            "train_1",
        ),
        ("p.1.NRRD", "p.1_label.nii.gz", [], "p.1"),
        ("p1.nrrd", "p1-label.seg.nrrd", [], "p1"),
        ("MBAS_1/MBAS_1_image.nii.gz", "MBAS_1/MBAS_1_label.nii.gz", [], "MBAS_1_image"),
        ("segment_4.nrrd", "masks/segment_4.nrrd", [], "segment_4"),
    ],
)
def test_dataset_layout_is_recognised(tmp_path, scan, label, unrelated_files, case):
    create_files(tmp_path, scan, label, *unrelated_files)
    assert name_scans(find_scans(tmp_path)) == [Case(case, tmp_path / scan)]
    assert find_labelled_cases(tmp_path) == [LabelledCase(case, tmp_path / scan, tmp_path / label)]
    assert find_mask_files(tmp_path) == [tmp_path / label]


def test_colliding_names_include_parent_directories(tmp_path):
    create_files(
        tmp_path, "a/x/lgemri.nrrd", "b/x/lgemri.nrrd", "c/s.nrrd", "d/S.nrrd", "t.nrrd", "t.nii"
    )
    names = sorted(case.name for case in name_scans(find_scans(tmp_path)))
    assert names == ["a_x", "b_x", "c_s", "d_S", "t", "t_2"]


def test_repeated_path_or_symlink_cycle_gives_one_case(tmp_path):
    create_files(tmp_path, "a/s.nrrd")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert len(find_scans([tmp_path, tmp_path / "a/../a/s.nrrd"])) == 1


def test_missing_label_error_names_the_scan(tmp_path):
    create_files(tmp_path, "a/lgemri.nrrd", "a/laendo.nrrd", "b/lgemri.nrrd", "b/lawall.nrrd")
    with pytest.raises(AtriumsegError, match=r"^b: no label"):
        find_labelled_cases(tmp_path)


def test_unlabelled_decathlon_test_scans_are_excluded(tmp_path):
    create_files(tmp_path, "imagesTr/a.nii.gz", "labelsTr/a.nii.gz", "imagesTs/b.nii.gz")
    assert [case.name for case in find_labelled_cases(tmp_path)] == ["a"]
