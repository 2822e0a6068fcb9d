"""Parsing a config builds its components, and only running it changes files."""

import pytest

from atriumseg.support.workflow import load_config
from helpers import read_result_json
from output_runs import run_segment, write_scan

ENTRY_POINTS = ("run", "inference")


def snapshot_files(root):
    """Return each path's content and modification time. A directory's shows temporary files."""
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns)
        for path in (root, *root.rglob("*"))
    }


@pytest.mark.parametrize("output_exists", [True, False])
def test_parsing_every_id_changes_no_file(tmp_path, output_exists):
    scans, output_directory = tmp_path / "scans", tmp_path / "out"
    write_scan(scans / "a.nrrd", 1)
    if output_exists:
        run_segment(scans, output_directory)
    write_scan(scans / "a.nrrd", 2)  # planning would move the stored case to a backup
    write_scan(scans / "b.nrrd", 3)
    expected = snapshot_files(tmp_path)

    parser = load_config("inference", {"dataset_dir": scans, "output_dir": output_directory})
    config_ids = [name for name in parser.config if name not in (*ENTRY_POINTS, "_meta_")]
    components = {name: parser.get_parsed_content(name) for name in config_ids}
    assert [item["case"] for item in components["dataset"].data] == ["a", "b"]
    assert snapshot_files(tmp_path) == expected


def test_evaluator_plans_its_cases_when_it_runs(tmp_path, phantom):
    settings = {"dataset_dir": phantom.path, "output_dir": tmp_path}
    for expected_count in (1, 0):
        evaluator = load_config("inference", settings).get_parsed_content("evaluator")
        evaluator.run()
        assert evaluator.state.iteration == expected_count
        assert read_result_json(tmp_path / "chest")["status"] == "ok"
