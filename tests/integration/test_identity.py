"""Each case stays matched to its scan, and user edits are preserved."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from atriumseg.analysis.options import Options
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.inputs import find_scan_cases
from atriumseg.store.runs import SegmentationRun
from atriumseg.support.diagnostics import Code
from dicom_files import write_series, write_volumes
from helpers import (
    ROOT,
    read_codes,
    read_image,
    read_result_json,
    read_table,
    read_vtk,
    write_image,
)
from output_runs import (
    BLOOD,
    approximate_volume_ml,
    edit_mask,
    make_patient,
    read_row_diagnostics,
    read_volumes,
    run_segment,
    write_scan,
)


def test_same_name_does_not_take_over_case_of_moved_scan(tmp_path):
    write_scan(tmp_path / "A/lge.nrrd", 1), write_scan(tmp_path / "A/other.nrrd", 2)
    run_segment(tmp_path / "A", out := tmp_path / "out")
    edited = edit_mask(out / "lge/mask.nrrd")
    (tmp_path / "A").rename(tmp_path / "archive")
    write_scan(tmp_path / "B/lge.nrrd", 3), write_scan(tmp_path / "B/other.nrrd", 4)
    names = ("lge", "other", "B_lge", "B_other")
    expected = {
        name: approximate_volume_ml(make_patient(number)[1]) for number, name in enumerate(names, 1)
    }
    assert run_segment(tmp_path / "B", out) == expected
    assert run_segment(tmp_path / "archive", out) == expected
    assert np.array_equal(read_image(out / "lge/mask.nrrd")[0], edited)
    assert json.loads((out / "inputs.json").read_text())["lge"] == str(
        tmp_path / "archive/lge.nrrd"
    )


def test_renamed_and_converted_scan_keeps_its_case(tmp_path):
    run_segment(path := write_scan(tmp_path / "in/a.nrrd", 1), out := tmp_path / "out")
    image, affine = read_image(path)
    path.unlink()
    write_image(
        tmp_path / "in/b.nii.gz", image.astype("f4").transpose(2, 0, 1), affine[:, [2, 0, 1, 3]]
    )
    assert list(run_segment(tmp_path / "in", out)) == ["a"]


@pytest.mark.parametrize("edited", [False, True])
def test_replaced_scan_preserves_earlier_mask(tmp_path, edited):
    run_segment(write_scan(tmp_path / "in/a.nrrd", 1), out := tmp_path / "out")
    earlier = edit_mask(out / "a/mask.nrrd") if edited else make_patient(1)[1]
    actual = run_segment(write_scan(tmp_path / "in/a.nrrd", 2), out)
    assert actual["in_a" if edited else "a"] == approximate_volume_ml(make_patient(2)[1])
    assert np.array_equal(
        read_image(out / ("a" if edited else "a.kept1") / "mask.nrrd")[0], earlier
    )
    assert len(actual) == 1 + edited
    assert (Code.SCAN_REPLACED in read_row_diagnostics(out / "a")) == edited


def test_scan_inside_case_directory_is_not_moved(tmp_path):
    for number in (1, 2):
        scan = write_scan(tmp_path / "p/lgemri.nrrd", number)
        assert run_segment(scan, tmp_path) == {"p": approximate_volume_ml(make_patient(number)[1])}
    assert np.array_equal(read_image(scan)[0], make_patient(2)[0])


def test_cases_follow_swapped_file_names(tmp_path):
    a, b = write_scan(tmp_path / "in/a.nrrd", 1), write_scan(tmp_path / "in/b.nrrd", 2)
    run_segment(a.parent, out := tmp_path / "out")
    write_scan(a, 2), write_scan(b, 1)
    assert run_segment(a.parent, out) == {
        "a": approximate_volume_ml(make_patient(2)[1]),
        "b": approximate_volume_ml(make_patient(1)[1]),
    }


def test_concurrent_jobs_share_output_directory(tmp_path):
    scans = [write_scan(tmp_path / f"p{number}/lge.nrrd", number) for number in range(4)]
    code = (
        "import sys, pathlib, output_runs; "
        "output_runs.run_segment(*map(pathlib.Path, sys.argv[1:]))"
    )

    def run_job(scan):
        arguments = [sys.executable, "-c", code, scan, tmp_path / "out"]
        subprocess.run(arguments, cwd=ROOT / "tests/support", check=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_job, scans))
    input_paths = json.loads((tmp_path / "out/inputs.json").read_text())
    actual = {input_paths[case]: volume for case, volume in read_volumes(tmp_path / "out").items()}
    assert actual == {
        str(scan): approximate_volume_ml(make_patient(number)[1])
        for number, scan in enumerate(scans)
    }
    assert not list(tmp_path.glob("out/*.kept*"))


def test_name_claimed_by_unfinished_job_is_reserved(tmp_path):
    first, second = (write_scan(tmp_path / f"p{number}/lge.nrrd", number) for number in (1, 2))
    out = tmp_path / "out"
    assert list(SegmentationRun(out, find_scan_cases(first, out), Options()).plan_cases()) == [
        "lge"
    ]
    assert list(run_segment(second, out)) == ["p2_lge"]


@pytest.mark.parametrize("with_image", [True, False])
def test_label_of_second_visit_does_not_replace_first(command, tmp_path, with_image):
    run_segment(write_scan(tmp_path / "visit1/lge.nrrd", 1), out := tmp_path / "out")
    scan = write_scan(tmp_path / "visit2/lge.nrrd", 2, with_label=True)
    for _ in range(2):
        image_option = ["--image", scan] if with_image else []
        command("surface", scan.with_name("lge_label.nrrd"), *image_option, "-o", out)
        assert read_volumes(out) == {
            "lge": approximate_volume_ml(make_patient(1)[1]),
            "visit2_lge": approximate_volume_ml(make_patient(2)[1]),
        }


def test_external_correction_joins_case_and_unrelated_mask_does_not(command, tmp_path):
    run_segment(write_scan(tmp_path / "in/a.nrrd", 1), out := tmp_path / "out")
    edited = edit_mask(out / "a/mask.nrrd", tmp_path / "fixed/a.nrrd")
    command("surface", tmp_path / "fixed", "-o", out)
    command("surface", write_image(tmp_path / "other/a.nrrd", *make_patient(6)[1:]), "-o", out)
    assert read_volumes(out) == {
        "a": approximate_volume_ml(edited),
        "other_a": approximate_volume_ml(make_patient(6)[1]),
    }
    assert np.array_equal(read_image(out / "a/mask.kept1.nrrd")[0], make_patient(1)[1])


def test_masks_of_two_raters_are_two_cases(command, tmp_path):
    scan, out = write_scan(tmp_path / "lge.nrrd", 1), tmp_path / "out"
    for rater in (1, 2, 1):
        mask = write_image(tmp_path / f"rater{rater}.nrrd", *make_patient(rater)[1:])
        command("surface", mask, "--image", scan, "-o", out)
    assert read_volumes(out) == {
        "rater1": approximate_volume_ml(make_patient(1)[1]),
        "rater2": approximate_volume_ml(make_patient(2)[1]),
    }


@pytest.mark.parametrize("name", ["mask_edited.nrrd", "mask.seg.nrrd", "Segmentation.seg.nrrd"])
def test_corrections_beside_mask_are_measured(command, tmp_path, name):
    write_scan(tmp_path / "in/a.nrrd", 1, True), write_scan(tmp_path / "in/b.nrrd", 2, True)
    run_segment(tmp_path / "in", out := tmp_path / "out")
    edited = {case: edit_mask(out / case / "mask.nrrd", out / case / name) for case in "ab"}
    run_segment(tmp_path / "in", out)
    assert read_row_diagnostics(out / "a")[Code.MASK_EDITED] == {"file_names": [name]}
    command("surface", out / "a" / name, "-o", out)
    command("surface", out, "-o", out)
    assert run_segment(tmp_path / "in", out) == {
        case: approximate_volume_ml(mask) for case, mask in edited.items()
    }
    command("evaluate", out, tmp_path / "in", "-o", tmp_path / "scores", "--no-report")
    for case, row in read_table(tmp_path / "scores/metrics.csv").items():
        assert float(row["predicted_volume_ml"]) == approximate_volume_ml(edited[case])
        messages = read_table(out / "results.csv")[case]["messages"]
        assert messages == " ".join(read_result_json(out / case)["messages"]).replace("×", "x")
        for file_name in ("mask.nrrd", name):
            assert np.array_equal(read_image(out / case / file_name)[0], edited[case])


def test_case_mask_is_rejected_with_another_scan(command, tmp_path):
    run_segment(write_scan(tmp_path / "A/a.nrrd", 1), out := tmp_path / "out")
    other = write_scan(tmp_path / "B/a.nrrd", 7)
    output = command("surface", out / "a/mask.nrrd", "--image", other, "-o", out, code=1)
    assert "was made from another scan" in output
    assert read_volumes(out) == {"a": approximate_volume_ml(make_patient(1)[1])}


@pytest.mark.parametrize("has_scan", [True, False])
def test_adding_format_retains_other_outputs(command, tmp_path, has_scan):
    scan, out = write_scan(tmp_path / "a.nrrd", 1), tmp_path / "out"
    run_segment(scan, out, format=["stl"], wall_map=True, edge_length=2.5)
    before = read_result_json(out / "a")
    if not has_scan:
        scan.unlink()
    command("surface", out / "a/mask.nrrd", "-o", out, "--format", "ply")
    after = read_result_json(out / "a")
    assert Code.LOW_CONFIDENCE in read_codes(out / "a")
    for key in ("status", "confidence", "model", "iir_above_1_2_percent", "edge_length_mm"):
        assert after[key] == before[key]
    assert set(after["files"]) - set(before["files"]) == {"surface.ply"}
    retained = [] if has_scan else ["view.js"]
    for name in ("mask.nrrd", "surface.vtk", "surface.stl", *retained):
        assert after["files"][name] == before["files"][name]


def test_another_label_of_the_same_file_is_another_mask(command, tmp_path):
    _, ball_mask, affine = make_patient(9)
    labels = ball_mask.astype("u1")
    labels[len(labels) // 2 + 1 :] *= 2  # two solid parts of different volumes
    path = write_image(tmp_path / "a.nrrd", labels, affine)
    for label in (1, 2):
        mask = labels == label
        command("surface", path, "-o", tmp_path / "out", "--label", label)
        surface = read_vtk(tmp_path / "out/a/surface.vtk")
        assert surface.volume == pytest.approx(8 * mask.sum(), rel=0.01)


def test_edited_mask_uses_stored_formats_and_wall_map(command, tmp_path):
    scan, out = write_scan(tmp_path / "a.nrrd", 1), tmp_path / "out"
    run_segment(scan, out, format=["stl"], wall_map=True)
    edit_mask(mask := out / "a/mask.nrrd")
    command("surface", mask, "-o", out)
    assert "iir_above_1_2_percent" in read_result_json(out / "a")
    assert Code.LOW_CONFIDENCE not in read_codes(out / "a")
    scan.unlink()
    edited = edit_mask(mask)
    command("surface", mask, "-o", out)
    assert Code.WALL_MAP_BACKED_UP in read_codes(out / "a")
    assert b"iir" in (out / "a/surface.kept1.vtk").read_bytes()
    assert read_vtk(out / "a/surface.vtk").volume / 1000 == pytest.approx(
        edited.sum() * 0.008, 0.01
    )
    assert (out / "a/surface.stl").exists()


@pytest.mark.parametrize("labels_have_scans", [True, False])
def test_evaluate_pairs_each_mask_with_its_own_label(command, tmp_path, labels_have_scans):
    data, out = tmp_path / "data", tmp_path / "out"
    for number, name in enumerate(("p01/pre", "p01/post", "p02/pre", "p02/post")):
        write_scan(data / f"{name}.nrrd", 2 * number, with_label=True)
    run_segment(data / "p01", out)
    if labels_have_scans:
        output = command("evaluate", out, data / "p02", "-o", tmp_path / "s", code=2)
        assert "segmented from other scans" in output
    assert list(run_segment(data / "p02", out)) == ["p02_post", "p02_pre", "post", "pre"]
    if not labels_have_scans:
        only_labels = shutil.ignore_patterns("pre.nrrd", "post.nrrd")
        data = shutil.copytree(data, tmp_path / "drawn", ignore=only_labels)
    for labels, count in ((data, 4), (data / "p01", 2), (data / "p02", 2)):
        command("evaluate", out, labels, "-o", tmp_path / "s", "--no-report")
        assert [row["dice"] for row in read_table(tmp_path / "s/metrics.csv").values()] == [
            "1.0"
        ] * count


def test_evaluate_accepts_filtered_copy_of_scan(command, tmp_path):
    image, affine = read_image(write_scan(tmp_path / "data/a.nrrd", 1, with_label=True))
    run_segment(
        write_image(tmp_path / "filtered/a.nrrd", image * 1.01, affine), out := tmp_path / "out"
    )
    command("evaluate", out, tmp_path / "data", "-o", out, "--no-report")
    assert read_table(out / "metrics.csv")["a"]["dice"] == "1.0"


def test_evaluate_fails_if_no_name_matches(command, tmp_path):
    actual, labels = (
        write_image(tmp_path / f"{n}/{n}.nrrd", *make_patient(1)[1:]).parent for n in "ab"
    )
    assert "none of its cases (a)" in command(
        "evaluate", actual, labels, "-o", tmp_path / "s", code=2
    )
    assert not (tmp_path / "s").exists()


def test_user_edited_tables_are_backed_up(command, tmp_path):
    run_segment(
        scan := write_scan(tmp_path / "data/a.nrrd", 1, with_label=True), out := tmp_path / "out"
    )
    copy = shutil.copytree(out, tmp_path / "copy")
    contents = {name: f"my {name}" for name in ("summary", "metrics", "comparison")}
    contents["results"] = (out / "results.csv").read_text().replace("check", "ok")
    for name, text in contents.items():
        (out / f"{name}.csv").write_text(text)
    for _ in range(2):
        run_segment(scan, out)
        command("evaluate", out, copy, scan.parent, "-o", out, "--no-report")
    assert {path.name: path.read_text() for path in out.glob("*.kept*")} == {
        f"{name}.kept1.csv": text for name, text in contents.items()
    }


def test_locked_table_is_written_under_new_name(tmp_path, monkeypatch):
    run_segment(write_scan(tmp_path / "a.nrrd", 1), out := tmp_path / "out")
    replace = os.replace

    def replace_unless_open(source, target):
        if Path(target).name == "results.csv":
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    run_segment(write_scan(tmp_path / "é.nrrd", 2), out)
    assert "é" in (out / "report.html").read_text("utf-8")
    assert (out / "results.new.csv").read_bytes().startswith(b"\xef\xbb\xbfcase,")
    assert list(read_table(out / "results.new.csv")) == ["a", "é"]
    assert (out / "results.csv").read_bytes().isascii()


class SimulatedKill(BaseException):
    pass


class RandomScenario:
    """Random operations that move and segment scans, and edit masks."""

    def __init__(self, directory, rng, command, monkeypatch):
        self.rng, self.command, self.monkeypatch = rng, command, monkeypatch
        self.paths = [
            directory / parent / f"{name}.nrrd" for parent in "AB" for name in ("lge", "post")
        ]
        self.out, self.scans, self.patients, self.edits = directory / "out", {}, 0, {}
        self.erased = Counter()

    def choose_item(self, items):
        items = sorted(items)
        return items[self.rng.integers(len(items))]

    def add_scan(self):
        self.scans[write_scan(self.choose_item(self.paths), self.patients)] = self.patients
        self.patients += 1

    def rename_scan(self):
        old, new = self.choose_item(self.scans), self.choose_item(self.paths)
        number, other = self.scans.pop(old), self.scans.get(new)
        old.unlink()
        if other is not None:
            self.scans[write_scan(old, other)] = other
        self.scans[write_scan(new, number)] = number

    def move_directory(self):
        old = self.choose_item({path.parent for path in self.scans})
        new = old.rename(old.with_name(f"moved{self.rng.integers(10**9)}"))
        self.scans = {new / p.name if p.parent == old else p: n for p, n in self.scans.items()}

    def segment_directory(self):
        directory = self.choose_item({path.parent for path in self.scans})
        run_segment(directory, self.out)
        self.assert_consistent([path for path in self.scans if path.parent == directory])

    def interrupt_run(self):
        """Interrupt a run at a random call of `os.replace`."""
        remaining_calls, replace = iter(range(self.rng.integers(8))), os.replace

        def replace_or_raise(*paths):
            if next(remaining_calls, None) is None:
                raise SimulatedKill
            replace(*paths)

        with self.monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_or_raise)
            try:
                if self.rng.random() < 0.5:
                    self.edit_random_mask()
                self.segment_directory()
            except SimulatedKill:
                pass

    def edit_random_mask(self):
        masks = [path for path in self.out.glob("[!.]*/mask.nrrd") if ".kept" not in str(path)]
        if masks:
            mask = self.choose_item(masks)
            path = mask.with_name(self.choose_item(["mask.nrrd", "mask_edited.nrrd"]))
            edit_mask(mask, path)
            self.erased[mask.parent.name] += 3
            self.edits[path] = path.read_bytes()
            if self.rng.random() < 0.5:
                self.command("surface", path, "-o", self.out)

    def assert_consistent(self, segmented):
        input_paths, actual = (
            json.loads((self.out / "inputs.json").read_text()),
            read_volumes(self.out),
        )
        for path in segmented:
            (case,) = (case for case in actual if input_paths.get(case) == str(path))
            mask = make_patient(self.scans[path])[1]
            assert mask.sum() - round(actual[case] / 0.008) in range(0, self.erased[case] + 1, 3)
            if (self.out / case / "mask.nrrd").exists():
                assert not (read_image(self.out / case / "mask.nrrd")[0] > mask).any()
        for path, content in self.edits.items():
            assert content in [file.read_bytes() for file in path.parent.glob("mask*")]


@pytest.mark.parametrize("seed", range(8))
def test_random_operations_preserve_cases_and_edits(command, tmp_path, monkeypatch, seed):
    scenario = RandomScenario(tmp_path, rng := np.random.default_rng(seed), command, monkeypatch)
    scenario.add_scan()
    steps = ["add_scan", "segment_directory", "segment_directory", "edit_random_mask"]
    steps += ["rename_scan", "move_directory", "interrupt_run"]
    for step in rng.choice(steps, 24):
        getattr(scenario, step)()
    run_segment(list(scenario.scans), scenario.out)
    scenario.assert_consistent(scenario.scans)


def test_patients_with_same_series_uid_are_two_cases(tmp_path):
    for number in (1, 2, 1):
        if not (directory := tmp_path / f"p{number}").exists():
            write_series(directory, *make_patient(number)[::2], "1.2.3")
        actual = run_segment(directory, tmp_path / "out")
    assert list(actual.values()) == [
        approximate_volume_ml(make_patient(number)[1]) for number in (1, 2)
    ]


def test_each_dicom_volume_resolves_to_its_case(tmp_path):
    volumes = [(make_patient(number)[0], kind, 1, 0) for number, kind in ((1, "M"), (5, "R"))]
    write_volumes(tmp_path / "in", make_patient(1)[2], volumes)
    actual, case_index = run_segment(tmp_path / "in", tmp_path / "out"), CaseIndex(tmp_path / "out")
    assert len(actual) == 2
    for case, volume_ml in actual.items():
        assert volume_ml == approximate_volume_ml(case_index.find_scan(case).read().array >= BLOOD)
