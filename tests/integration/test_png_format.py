"""`--format png` through the commands."""

from PIL import Image

from helpers import read_result_json
from output_runs import run_segment, write_scan


def test_png_is_added_to_a_finished_case_and_removed_by_reset(command, tmp_path):
    run_segment(write_scan(tmp_path / "a.nrrd", 0), output_directory := tmp_path / "out")
    command("surface", output_directory, "-o", output_directory, "--format", "png")
    assert "surface.png" in read_result_json(output_directory / "a")["files"]
    with Image.open(output_directory / "a/surface.png") as image:
        assert image.width == 2125
    command("surface", output_directory, "-o", output_directory, "--reset", "format")
    assert not (output_directory / "a/surface.png").exists()
