"""Whole studies, zipped exports, 4D files and SEG masks through the commands."""

import json
import shutil

import nibabel
import numpy as np
import pytest
from pydicom import uid

from atriumseg.app.cli import parse_arguments
from atriumseg.datasets.cases import find_labelled_cases
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.inputs import SECRET_NAME
from atriumseg.store.series_fields import SERIES_KEYS
from atriumseg.training.checkpoints import hash_cases
from dicom_files import IDENTIFIERS, LGE_TAGS, edit_tags, write_seg, write_series
from helpers import read_result_json, read_table, write_image
from output_runs import BLOOD, approximate_volume_ml, make_patient, read_volumes, run_segment


def write_volume(directory, number, **tags):
    image, _, affine = make_patient(number)
    return write_series(directory, image, affine, SeriesNumber=number, **tags)


def read_rows_by_series(out):
    return {int(row["series_number"]): row for row in read_table(out / "results.csv").values()}


def test_keys_pair_visits_and_need_the_secret(tmp_path):
    inputs, out = tmp_path / "in", tmp_path / "out"
    write_volume(inputs, 1, SeriesDescription="Doe", **LGE_TAGS)
    write_volume(inputs, 2, **LGE_TAGS)
    run_segment(inputs, out)
    write_volume(inputs, 3, StudyInstanceUID=uid.generate_uid(), PatientName="DOE^JANE^^")
    write_volume(inputs, 4, PatientID="another")
    write_volume(inputs, 5, PatientID="", PatientName="Anonymous")
    run_segment(inputs, out)
    rows = read_rows_by_series(out)
    patients, studies = ([rows[n][key] for n in range(1, 6)] for key in SERIES_KEYS[-2:])
    assert patients[0] == patients[1] == patients[2] != patients[3]
    assert (all(patients[:4]), patients[4]) == (True, "")
    assert studies[0] == studies[1] and len(set(studies)) == 4
    record = read_result_json(out / rows[1]["case"])
    assert [record[key] for key in SERIES_KEYS[:3]] == [1, "ORIGINAL\\PRIMARY\\M\\ND", "3D"]
    text = json.dumps(record) + (out / "results.csv").read_text("utf-8")
    assert [word for word in ("Doe", *IDENTIFIERS.values()) if word in text] == []

    (out / SECRET_NAME).unlink()
    run_segment(inputs, out)
    renewed = [row["patient_key"] for _, row in sorted(read_rows_by_series(out).items())]
    assert renewed[0] == renewed[1] == renewed[2] and renewed[0] not in patients


def test_earlier_case_of_a_skipped_series_stays_and_finds_its_scan(command, tmp_path):
    write_volume(inputs := tmp_path / "in", 1)
    (name,) = run_segment(inputs, out := tmp_path / "out")
    fields = {key: read_result_json(out / name).get(key) for key in SERIES_KEYS}
    write_volume(inputs, 2, **LGE_TAGS)
    assert len(run_segment(inputs, out)) == 2
    assert CaseIndex(out).find_scan(name).name == name
    shutil.rmtree(inputs)
    command("surface", out / name, "-o", out)
    assert {key: read_result_json(out / name).get(key) for key in SERIES_KEYS} == fields


def test_series_option_reaches_the_search(command, tmp_path, phantom):
    for number, tags in ((3, LGE_TAGS), (4, {})):
        write_series(tmp_path / "in", phantom.array, phantom.affine, SeriesNumber=number, **tags)
    command("segment", "--series", 4, tmp_path / "in", "-o", tmp_path / "out")
    assert list(read_rows_by_series(tmp_path / "out")) == [4]


def test_zipped_case_finds_its_scan_and_its_seg_round_trips(command, tmp_path):
    pytest.importorskip("highdicom")
    write_volume(tmp_path / "in", 1)
    archive = shutil.make_archive(tmp_path / "study", "zip", tmp_path / "in")
    ((name, volume_ml),) = run_segment(archive, out := tmp_path / "out").items()
    command("surface", out, "-o", out, "--format", "dicom-seg")
    seg = shutil.copy(out / name / "mask.dcm", tmp_path / "exported.dcm")
    command("surface", seg, "-o", tmp_path / "again")
    assert read_volumes(tmp_path / "again") == {name: pytest.approx(volume_ml)}
    command("surface", out / name / "mask.dcm", "-o", out)
    assert read_volumes(out) == {name: pytest.approx(volume_ml)}


def test_seg_is_paired_with_its_series_by_every_command(command, tmp_path):
    pytest.importorskip("highdicom")
    inputs, out = tmp_path / "Doe_Jane", tmp_path / "out"
    for number in (1, 4):
        paths = edit_tags(write_volume(inputs, number), SliceThickness=2)
        write_seg(inputs / f"{number}/seg.dcm", paths, {"LA": make_patient(number)[1]})
    cases = find_labelled_cases(inputs)
    for case in cases:
        assert case.label.parent.name == str(case.image.acquisition.series_number)
    assert hash_cases([cases[0].to_item()]) != hash_cases([cases[1].to_item()])
    assert list(run_segment(inputs, out)) == [case.name for case in cases]
    command("evaluate", out, inputs, "-o", tmp_path / "scores", "--no-report")
    assert [float(r["dice"]) for r in read_table(tmp_path / "scores/metrics.csv").values()] == [
        1,
        1,
    ]
    command("surface", inputs, "--image", inputs, "-o", tmp_path / "masks")
    for number, row in read_rows_by_series(tmp_path / "masks").items():
        assert float(row["volume_ml"]) == approximate_volume_ml(make_patient(number)[1])


def test_volumes_of_a_moved_4d_file_keep_their_cases(tmp_path):
    images = [make_patient(number)[0] for number in (1, 5)]
    write_image(tmp_path / "in/a.nii", np.stack(images, axis=3), make_patient(1)[2])
    expected = {f"a_volume{n}": approximate_volume_ml(x >= BLOOD) for n, x in enumerate(images, 1)}
    assert run_segment(tmp_path / "in", out := tmp_path / "out") == expected
    assert run_segment((tmp_path / "in").rename(tmp_path / "moved"), out) == expected
    assert not list(out.glob("*.kept*"))
    assert np.array_equal(CaseIndex(out).find_scan("a_volume2").read().array, images[1])


def test_joined_labels_are_stored_and_reused(command, tmp_path):
    _, mask, affine = make_patient(1)
    labels = np.where(np.indices(mask.shape)[0] > 12, 3, 1).astype(np.uint8) * mask
    labels[:2, :2, :2] = 2
    path = write_image(tmp_path / "a_label.nrrd", labels, affine)
    for options in (["--label", 3, 1], []):
        command("surface", path, "-o", tmp_path / "out", *options)
        assert read_volumes(tmp_path / "out") == {"a": approximate_volume_ml(mask)}
    assert read_result_json(tmp_path / "out/a")["options"]["label"] == [1, 3]


def test_single_label_may_precede_the_positional_arguments(tmp_path):
    settings = parse_arguments(["evaluate", "--label", "3", *[str(tmp_path)] * 2, "-o", "out"])
    assert (settings["label"], settings["labels"]) == (3, tmp_path)


def test_edited_data_file_of_a_pair_is_measured_again(command, tmp_path):
    surfaces = set()
    for number in (1, 2):
        _, mask, affine = make_patient(number)
        nibabel.save(nibabel.Nifti1Pair(mask.astype(np.uint8), affine), tmp_path / "a.hdr")
        command("surface", tmp_path / "a.img", "-o", tmp_path / "out")
        surfaces.add((tmp_path / "out/a/surface.vtk").read_bytes())
    assert len(surfaces) == 2
