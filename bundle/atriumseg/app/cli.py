"""The `atriumseg` command: arguments in, config overrides out.

The commands are imported lazily, so that help and usage errors don't wait for torch and MONAI.
"""

import argparse
import logging.config
import sys
from collections.abc import Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn

from atriumseg.analysis.options import Options
from atriumseg.experiments.presets import list_presets
from atriumseg.support.errors import UsageError, report_and_exit
from atriumseg.support.paths import find_root, get_version, parse_input_paths
from atriumseg.support.startup import import_monai, pause_garbage_collection
lazy from atriumseg.app.demo import write_phantom
lazy from atriumseg.evaluation.evaluate import evaluate_predictions
lazy from atriumseg.experiments.ablation import run_ablation
lazy from atriumseg.experiments.crossval import cross_validate
lazy from atriumseg.io.labels import check_label
lazy from atriumseg.longitudinal.comparison import compare_visits
lazy from atriumseg.store.from_masks import process_masks
lazy from atriumseg.support import workflow


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def convert_to_path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def convert_to_existing_path(text: str) -> Path:
    return parse_input_paths("input", convert_to_path(text))[0]


def build_argument(option: Field[Any]) -> dict[str, Any]:
    """Return the argparse keywords of a field of `Options`. A repeated list option is extended."""
    keywords = dict(option.metadata["argument"])
    if keywords.get("nargs") == "+":
        keywords["action"] = "extend"
    if keywords.get("type") is Path:
        keywords["type"] = convert_to_existing_path
    return keywords


OUTPUT_ARGUMENTS = {
    f"--{option.name.replace('_', '-')}": build_argument(option) for option in fields(Options)
}
SHARED_OPTIONS: dict[str, dict[str, Any]] = {
    "--spacing": {
        "nargs": 3,
        "type": float,
        "metavar": ("X", "Y", "Z"),
        "help": "the true voxel size in mm, in the file's axis order",
    },
    "--orientation": {
        "metavar": "CODE",
        "help": "the sides toward which the file's axes truly run, such as LPS or RAS",
    },
    "--label": {
        "type": lambda text: int(text) if text.removeprefix("-").isdecimal() else text,
        "nargs": "+",
        "action": "extend",
        "metavar": "LABEL",
        "help": "the atrium's value or segment name, in masks with several; several are joined",
    },
    "--series": {
        "nargs": "+",
        "action": "extend",
        "metavar": "SERIES",
        "help": "DICOM series by number or part of the description, or all (default: the 3D LGE)",
    },
    "--image": {
        "type": convert_to_existing_path,
        "metavar": "SCAN",
        "help": "the mask's scan, or a directory of the masks' scans",
    },
    "--seed": {"type": int, "help": "for the split, the first weights and the batches"},
    "--weights": {
        "type": convert_to_existing_path,
        "metavar": "FILE",
        "help": "a training run's model.pt, in place of the installed weights",
    },
    "--jobs": {
        "type": lambda text: int(text) if text.isdecimal() else text,
        "default": "auto",
        "metavar": "N",
        "help": "the number of processes (default: by the cores, the memory and the case count)",
    },
    "--device": {"help": "cpu, cuda or cuda:N (default: CUDA if present)"},
    "--precision": {
        "choices": ("auto", "float32", "bfloat16"),
        "help": "default: bfloat16 where the hardware has it",
    },
    **OUTPUT_ARGUMENTS,
}
GEOMETRY = ("--spacing", "--orientation")
MASKS = ("--image", *GEOMETRY, "--label")
TRAINING = ("--seed", *GEOMETRY, "--label", "--device", "--precision")
NETWORK = ("--weights", "--device", "--precision")
OUTPUTS = tuple(OUTPUT_ARGUMENTS)


def make_parser() -> Parser:
    parser = Parser(
        prog="atriumseg",
        description="Segment the left atrium in 3D cardiac MRI. For research, not diagnosis.",
    )
    parser.add_argument("--version", action="version", version=f"atriumseg {get_version()}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, purpose: str, *shared: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        subparser.add_argument(
            "-o",
            "--output",
            dest="output_dir",
            type=convert_to_path,
            required=True,
            metavar="OUT",
            help="the directory to write to",
        )
        for option in shared:
            subparser.add_argument(option, **SHARED_OPTIONS[option])
        return subparser

    add_command("demo", "segment a synthetic chest scan", *NETWORK, *OUTPUTS)

    subparser = add_command(
        "segment",
        "make masks, surfaces and measurements of scans",
        *GEOMETRY,
        *NETWORK,
        "--series",
        "--jobs",
        *OUTPUTS,
    )
    subparser.add_argument(
        "dataset_dir",
        nargs="+",
        type=convert_to_existing_path,
        metavar="INPUT",
        help="scans, or directories of them",
    )

    subparser = add_command(
        "surface", "make the same outputs from corrected masks", *MASKS, "--jobs", *OUTPUTS
    )
    subparser.add_argument(
        "masks",
        nargs="+",
        type=convert_to_existing_path,
        metavar="MASK",
        help="masks, or directories of them",
    )

    subparser = add_command("evaluate", "score predictions against labels", *MASKS, "--jobs")
    subparser.add_argument(
        "predictions",
        nargs="+",
        type=convert_to_existing_path,
        metavar="PREDICTIONS",
        help="an output directory, or masks named by case; several are compared with the first",
    )
    subparser.add_argument(
        "labels", type=convert_to_existing_path, metavar="LABELS", help="a directory of labels"
    )
    subparser.add_argument(
        "--no-report", dest="report", action="store_false", help="write the tables alone"
    )

    purpose = "measure the changes between each patient's visits"
    subparser = commands.add_parser("compare", help=purpose, description=f"{purpose.capitalize()}.")
    subparser.add_argument(
        "output_dir",
        type=convert_to_existing_path,
        metavar="OUT",
        help="an output directory of segment or surface, to read and to write to",
    )
    subparser.add_argument(
        "--visits",
        type=convert_to_existing_path,
        required=True,
        metavar="CSV",
        help="a table with the columns scan, patient and visit; further ones are covariates",
    )

    subparser = add_command("train", "train on labelled scans", *TRAINING, "--weights")
    add_training_options(subparser, "")
    subparser.add_argument(
        "--resume",
        action="store_true",
        help="resume from OUT's checkpoint, even with another budget",
    )
    subparser.add_argument(
        "--finetune",
        action="store_true",
        help="start from the installed weights, or from --weights",
    )
    subparser.add_argument(
        "--teachers",
        nargs="+",
        action="extend",
        type=convert_to_existing_path,
        metavar="RUN",
        help="also learn the mean of these finished runs' predictions",
    )

    subparser = add_command("crossval", "cross-validate on labelled scans", *TRAINING)
    add_training_options(subparser, ", for each fold")
    subparser.add_argument("--folds", type=int, default=5, metavar="N", help="default: 5")
    subparser.add_argument(
        "--fold", type=int, metavar="K", help="run only this fold, counted from 0"
    )

    subparser = add_command(
        "ablation", "train and compare the paper's ablation rows and two baselines", *TRAINING
    )
    subparser.add_argument(
        "dataset_dir",
        type=convert_to_existing_path,
        metavar="TRAIN",
        help="labelled scans to train on",
    )
    subparser.add_argument(
        "test_dir", type=convert_to_existing_path, metavar="TEST", help="labelled scans to score"
    )
    subparser.add_argument("--steps", type=int, default=1000, help="for each run (default: 1000)")
    subparser.add_argument(
        "--presets",
        nargs="+",
        choices=list_presets(),
        metavar="NAME",
        help="compare these instead, each against the first",
    )
    return parser


def add_training_options(subparser: argparse.ArgumentParser, help_suffix: str) -> None:
    subparser.add_argument(
        "dataset_dir",
        type=convert_to_existing_path,
        metavar="DATA",
        help="a directory of scans with labels",
    )
    budget = subparser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help=f"how long to train{help_suffix}")
    budget.add_argument("--steps", type=int, help=f"how many batches{help_suffix} (default: 10000)")
    subparser.add_argument(
        "--groups",
        type=convert_to_existing_path,
        metavar="CSV",
        help="rows of scan,patient: no patient is both trained on and scored",
    )
    subparser.add_argument(
        "--preset",
        choices=list_presets(),
        default="default",
        metavar="NAME",
        help=", ".join(list_presets()),
    )


def pop_output_options(settings: dict[str, Any]) -> Options:
    return Options(**{option.name: settings.pop(option.name) for option in fields(Options)})


def run_command(command: str, settings: dict[str, Any]) -> None:
    if command == "surface":
        options = pop_output_options(settings)
        with pause_garbage_collection():
            run = process_masks  # resolves the lazy import
        return run(options=options, **settings)
    if command == "evaluate":
        return evaluate_predictions(**settings)
    if command == "compare":
        compare_visits(**settings)
        return None
    if command in ("demo", "segment"):
        settings["options"] = pop_output_options(settings)
    import_monai()
    if command == "train":
        preset = settings.pop("preset")
        return workflow.run_workflow("train", settings, preset)
    if command == "crossval":
        return cross_validate(**settings)
    if command == "ablation":
        return run_ablation(**settings)
    if command == "demo":
        settings["dataset_dir"] = write_phantom(settings["output_dir"] / "synthetic_input", seed=0)
    return workflow.run_workflow("inference", settings)


def parse_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """If `--label` or `--series` has consumed the positional arguments, give it one value."""
    try:
        settings = vars(make_parser().parse_args(arguments))
    except UsageError:
        joined = list(arguments)
        for index in reversed(range(len(joined) - 1)):
            if joined[index] in ("--label", "--series") and not joined[index + 1].startswith("--"):
                joined[index : index + 2] = [f"{joined[index]}={joined[index + 1]}"]
        settings = vars(make_parser().parse_args(joined))
    if settings.get("label"):
        settings["label"] = check_label(settings["label"])
    return settings


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        settings = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        logging.config.fileConfig(
            find_root() / "configs/logging.conf", disable_existing_loggers=False
        )
        run_command(settings.pop("command"), settings)
    except (Exception, KeyboardInterrupt) as error:
        report_and_exit(error)
