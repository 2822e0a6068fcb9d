"""review.csv as people and spreadsheets write it, and when its verdicts go out of date."""

import os
import shutil

import numpy as np
import pytest

from atriumseg.geometry.image import Image
from atriumseg.inference.uncertainty import find_max_uncertainty_mm
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.record import read_record
from atriumseg.store.review import ReviewEntry, read_review
from atriumseg.store.summary import write_summary
from atriumseg.store.verdicts import identify_measured_mask
from atriumseg.support.diagnostics import Code
from helpers import (
    make_affine,
    make_ball,
    read_image,
    read_result_json,
    read_table,
    read_vtk,
    reorder_axes,
    voxelise,
    write_image,
)
from output_runs import read_row_diagnostics
from pages import write_sphere_cases
from review_tables import ENTRIES, INVALID_TABLES, MASKS, PLAIN, SPREADSHEET_VARIANTS


def read_review_text(directory, text, encoding="utf-8"):
    (directory / "review.csv").write_bytes(text.encode(encoding))
    return read_review(directory, MASKS)


@pytest.mark.parametrize("text", SPREADSHEET_VARIANTS)
def test_spreadsheet_variants_give_the_same_entries(tmp_path, text):
    review = read_review_text(tmp_path, text)
    assert (review.entries, review.problems) == (ENTRIES, [])
    assert [path.name for path in tmp_path.iterdir()] == ["review.csv"]


def test_semicolons_in_note_do_not_set_delimiter(tmp_path):
    note = "a;b\n" * 5 + "c"
    review = read_review_text(tmp_path, f'case,verdict,note\n7,,"{note}"')
    assert review.entries == {"007": ReviewEntry("", note)}


@pytest.mark.parametrize(("text", "encoding", "problem", "entries"), INVALID_TABLES)
def test_invalid_content_is_reported_and_backed_up(tmp_path, text, encoding, problem, entries):
    for _ in range(2):
        review = read_review_text(tmp_path, text, encoding)
    (message,) = review.problems
    assert problem in message
    assert "Jane" not in message
    assert str(tmp_path) not in message
    assert review.entries == entries
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [text.encode(encoding)] * 2


@pytest.mark.parametrize(
    "name", ["review (1).csv", "review(2).csv", "review-1.csv", "review - Copy.csv", "Review 2.CSV"]
)
def test_renamed_download_is_read_or_reported(tmp_path, name):
    (tmp_path / name).write_text(PLAIN, "utf-8")
    review = read_review(tmp_path, MASKS)
    assert (review.entries, [p.split(":")[0] for p in review.problems]) == (ENTRIES, [name])
    review = read_review_text(tmp_path, "case,verdict\n7,reject")
    assert review.entries == {"007": ReviewEntry("reject")}
    assert [problem.split(":")[0] for problem in review.problems] == [name]
    assert read_review_text(tmp_path, PLAIN).problems == []


def test_newest_renamed_download_is_read_and_backups_are_ignored(tmp_path):
    for time, name in enumerate(["review (2).csv", "review (1).csv", "review.kept1.csv"]):
        (tmp_path / name).write_text(f"case,verdict,note\n7,,{name}")
        os.utime(tmp_path / name, (time, time))
    review = read_review(tmp_path, MASKS)
    assert (review.entries["007"].note, len(review.problems)) == ("review (1).csv", 2)


@pytest.fixture(scope="module")
def shared_output(tmp_path_factory):
    return write_sphere_cases(tmp_path_factory.mktemp("review"), {"a": 16, "b": 18})


@pytest.fixture
def out(shared_output, tmp_path):
    """Both cases are accepted, and only a's row names its mask."""
    out = shutil.copytree(shared_output, tmp_path / "out")
    mask = identify_measured_mask(out / "a", CaseSummary(read_record(out / "a")))
    rows = f"case,verdict,note,mask,patient\na,accept,,{mask},Jane Doe\nb,accept,fine,,\n"
    (out / "review.csv").write_text(rows)
    return out


def read_verdicts(out):
    return [row["verdict"] for row in read_table(out / "results.csv").values()]


def test_additional_column_is_backed_up_and_not_reported(out):
    before = (out / "review.csv").read_bytes()
    write_summary(out)
    assert read_table(out / "results.csv")["b"]["note"] == "fine"
    assert "Jane" not in (out / "report.html").read_text("utf-8")
    assert (out / "review.csv").read_bytes() == (out / "review.kept1.csv").read_bytes() == before


def test_same_mask_in_another_file_keeps_verdict(out, command):
    mask, affine = reorder_axes(*read_image(out / "a/mask.nrrd"), (2, 0, 1), (-1, 1, -1))
    command("surface", write_image(out / "a/mask_again.nii.gz", mask, affine), "-o", out)
    assert read_verdicts(out) == ["accept", "accept"]
    (out / "a/view.js").unlink()
    write_summary(out)
    assert read_verdicts(out) == ["accept", "accept"]


def test_edit_outdates_verdict_before_and_after_measurement(out, command):
    os.utime(out / "review.csv", (saved := (out / "b/mask.nrrd").stat().st_mtime + 0.001, saved))
    for name in "ab":
        mask, affine = read_image(out / name / "mask.nrrd")
        mask[tuple(np.argwhere(mask)[5])] = 0
        write_image(out / name / "mask_edited.nrrd", mask, affine)
    write_summary(out)
    assert read_verdicts(out) == ["accept (out of date)"] * 2
    command("surface", *out.glob("*/mask_edited.nrrd"), "-o", out)
    assert not any(Code.MASK_EDITED in read_row_diagnostics(out / name) for name in "ab")
    assert read_verdicts(out) == ["accept (out of date)"] * 2


def test_max_uncertainty_is_at_blurred_outline():
    """A faint component far from the atrium, which the mask will not have, is ignored."""
    blurred_mm = np.array([-12.0, 0, 16])

    def compute_probabilities(x, y, z):
        blur_mm = np.where(make_ball(8)(x - blurred_mm[0], y, z - blurred_mm[2]), 5, 0.5)
        atrium = (1 + np.tanh((20 - np.sqrt(x**2 + y**2 + z**2)) / blur_mm)) / 2
        return np.where(make_ball(9)(x - 35, y, z), 0.55, atrium)

    estimate = Image(
        *voxelise(compute_probabilities, make_affine((1.2, -1.2, 1.5), degrees=(0, 20, 30)), 50)
    )
    assert np.linalg.norm(find_max_uncertainty_mm(estimate) - blurred_mm) < 4
    assert find_max_uncertainty_mm(Image(0 * estimate.array, estimate.affine)) is None


def test_max_uncertainty_is_near_predicted_surface(clean):
    assert (
        np.linalg.norm(clean.anatomical_surface.points - clean.max_uncertainty_mm, axis=1).min() < 6
    )


def test_max_uncertainty_survives_added_format(command, tmp_path, phantom):
    command("segment", phantom.path, "-o", tmp_path)
    position_mm = read_result_json(tmp_path / "chest")["least_sure_lps_mm"]
    assert read_vtk(tmp_path / "chest/surface.vtk").kdtree.query(position_mm)[0] < 10
    command("surface", tmp_path / "chest", "-o", tmp_path, "--format", "stl")
    assert read_result_json(tmp_path / "chest")["least_sure_lps_mm"] == position_mm
