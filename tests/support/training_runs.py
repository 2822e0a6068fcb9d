"""Quick training runs with small networks."""

from atriumseg.support import workflow
from helpers import read_table

SMALL = {
    "precision": "float32",
    "batch_size": 2,
    "segmenter::widths": [16] * 5,
    "locator::widths": [16] * 3,
}


def run_training(data, output_directory, preset=None, **settings):
    workflow.run_workflow(
        "train", {"dataset_dir": data, "output_dir": output_directory, **SMALL, **settings}, preset
    )
    return read_table(output_directory / "history.csv")
