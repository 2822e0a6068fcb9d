"""`--jobs` changes no result."""

import pickle
import shutil

from atriumseg.inference import jobs
from helpers import read_result_json, read_table, write_image
from output_runs import make_patient


def test_segment_gives_same_files_in_a_worker(command, monkeypatch, tmp_path, labelled):
    """A worker has unpickled copies of the task and the jobs, as this stub of the pool has."""

    def map_through_pickle(task, items, job_count, import_libraries):
        assert job_count == 2
        copy = pickle.loads(pickle.dumps(task))
        yield from ((item, copy(pickle.loads(pickle.dumps(item)))) for item in items)

    scans = shutil.copytree(labelled, tmp_path / "scans", ignore=shutil.ignore_patterns("p13"))
    (scans / "damaged.nrrd").write_text("NRRD0004")
    command("segment", scans, "-o", tmp_path / "serial", "--jobs", 1, code=1)
    monkeypatch.setattr("atriumseg.store.runs.map_in_processes", map_through_pickle)
    monkeypatch.setattr(jobs, "count_threads_per_job", lambda job_count: 1)
    output = command("segment", scans, "-o", tmp_path / "pool", "--jobs", 2, code=1)
    assert "1 failed" in output
    serial, pool = (read_table(tmp_path / name / "results.csv") for name in ("serial", "pool"))
    assert {name: row["status"] for name, row in pool.items()} == {
        name: row["status"] for name, row in serial.items()
    }
    for name in ("p11", "p12"):
        expected, actual = (read_result_json(tmp_path / run / name) for run in ("serial", "pool"))
        assert actual["files"]["mask.nrrd"] == expected["files"]["mask.nrrd"]
        assert actual["fingerprint"] == expected["fingerprint"]


def test_surface_and_evaluate_are_independent_of_job_count(command, tmp_path):
    for number in range(6):
        _, mask, affine = make_patient(number)
        write_image(tmp_path / f"masks/p{number}.nrrd", mask, affine)
    for job_count in (1, 2):
        output, scores = tmp_path / f"out{job_count}", tmp_path / f"scores{job_count}"
        command("surface", tmp_path / "masks", "-o", output, "--jobs", job_count)
        options = "-o", scores, "--no-report", "--jobs", job_count
        command("evaluate", output, tmp_path / "masks", *options)
    for table in ("out{}/results.csv", "scores{}/metrics.csv"):
        serial, pool = (read_table(tmp_path / table.format(count)) for count in (1, 2))
        assert list(pool.items()) == list(serial.items())
        assert len(serial) == 6
