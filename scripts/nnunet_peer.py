"""nnU-Net's 2D model, for the benchmarks, which run this in nnU-Net's own environment.

    nnunet_peer.py DIRECTORY                  prints the seconds to segment the first scan
    nnunet_peer.py DIRECTORY SECONDS CASE...  trains on the other scans, and prints steps and Dice

benchmarking.write_peer_scans writes DIRECTORY. nnU-Net's planner selects the network.
"""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

NAME = "Dataset001_Atrium"


class Peer:
    def __init__(self, directory: Path) -> None:
        for name in ("raw", "preprocessed", "results"):  # nnU-Net reads these as it is imported
            os.environ[f"nnUNet_{name}"] = str(directory / name)
        self.directory, self.raw_directory = directory, directory / "raw" / NAME
        self.cases = sorted(path.stem for path in (self.raw_directory / "labelsTr").iterdir())
        self.description = {
            "channel_names": {"0": "MR"},
            "labels": {"background": 0, "atrium": 1},
            "numTraining": len(self.cases),
            "file_ending": ".nrrd",
        }
        (self.raw_directory / "dataset.json").write_text(json.dumps(self.description))
        self.planning = import_module("nnunetv2.experiment_planning.plan_and_preprocess_api")
        self.planning.extract_fingerprint_dataset(1, num_processes=1)
        handler = import_module("nnunetv2.utilities.plans_handling.plans_handler")
        self.plans = handler.PlansManager(self.planning.plan_experiment_dataset(1)[0])
        self.configuration_2d = self.plans.get_configuration("2d")
        torch.set_num_threads(os.cpu_count() or 1)

    def read_image(self, name: str) -> Any:
        return self.plans.image_reader_writer_class().read_images([str(self.raw_directory / name)])

    def build_predictor(self, network: torch.nn.Module) -> Any:
        """Return a predictor for `network` at the fastest setting: one fold and no mirroring."""
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

        predictor = nnUNetPredictor(
            use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False
        )
        predictor.manual_initialization(
            network,
            self.plans,
            self.configuration_2d,
            [network.state_dict()],
            self.description,
            "nnUNetTrainer",
            None,
        )
        return predictor

    def measure_segmentation_seconds(self) -> float:
        """Return the time from scan file to mask file. Random weights cost the same as trained."""
        from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

        architecture = (
            self.configuration_2d.network_arch_class_name,
            self.configuration_2d.network_arch_init_kwargs,
            self.configuration_2d.network_arch_init_kwargs_req_import,
        )
        predictor = self.build_predictor(
            get_network_from_plans(*architecture, 1, 2, deep_supervision=False)
        )
        start = time.perf_counter()
        image, properties = self.read_image(f"imagesTr/{self.cases[0]}_0000.nrrd")
        predictor.predict_single_npy_array(image, properties, None, str(self.directory / "mask"))
        return time.perf_counter() - start

    def train_and_validate(self, seconds: float, validation_cases: list[str]) -> tuple[int, float]:
        """Return the step count and the mean Dice after `seconds` of training steps."""
        from nnunetv2.run.run_training import get_trainer_from_args

        self.planning.preprocess_dataset(1, configurations=["2d"], num_processes=[2])
        split = {
            "train": [case for case in self.cases if case not in validation_cases],
            "val": validation_cases,
        }
        (self.directory / "preprocessed" / NAME / "splits_final.json").write_text(
            json.dumps([split])
        )
        trainer = get_trainer_from_args(NAME, "2d", 0, device=torch.device("cpu"))
        trainer.on_train_start()
        trainer.on_train_epoch_start()
        step_count, deadline = 0, time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            trainer.train_step(next(trainer.dataloader_train))
            step_count += 1
        trainer.on_train_end()
        trainer.set_deep_supervision_enabled(False)
        predictor, dice_scores = self.build_predictor(trainer.network), []
        for case in validation_cases:
            mask = (
                predictor.predict_single_npy_array(*self.read_image(f"imagesTr/{case}_0000.nrrd"))
                > 0
            )
            label = self.read_image(f"labelsTr/{case}.nrrd")[0][0] > 0
            dice_scores.append(2 * (mask & label).sum() / (mask.sum() + label.sum()))
        return step_count, float(np.mean(dice_scores))


if __name__ == "__main__":
    peer = Peer(Path(sys.argv[1]))
    if len(sys.argv) > 2:
        print(*peer.train_and_validate(float(sys.argv[2]), sys.argv[3:]))
    else:
        print(peer.measure_segmentation_seconds())
