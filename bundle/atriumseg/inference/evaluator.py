"""The Ignite engine that takes each case through the transforms and the inferer."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn

from atriumseg.inference.pipeline import load_case, predict_mask
from atriumseg.support.hardware import select_device
from atriumseg.support.memory import release_frames, release_free_memory, reuse_freed_memory


class CaseEvaluator(Evaluator):
    """Its output is a case's dictionary. If the case failed, `error` holds the exception.

    It loads each case itself, ahead of the network: an error in a data loader would end the run.
    `prepare_dataset` is called at the start of a run, and may change the data set's items.
    """

    def __init__(
        self,
        device: torch.device | str,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[dict[str, Any]], dict[str, Any]],
        val_handlers: Sequence[Any] | None = None,
        key_val_metric: dict[str, Any] | None = None,
        prepare_dataset: Callable[[], Any] | None = None,
    ) -> None:
        super().__init__(
            select_device(device),
            range(len(dataset)),
            iteration_update=self.step,
            key_val_metric=key_val_metric,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.dataset = dataset
        self.network = network
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.prepare_dataset = prepare_dataset

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if self.prepare_dataset:
            self.prepare_dataset()
        if item_count := len(self.dataset):
            self.data_loader, self.state.epoch_length = range(item_count), item_count
            reuse_freed_memory()
            with ThreadPoolExecutor(1) as self.reader:
                self.loading = deque([self.reader.submit(self.load_case, 0)])
                super().run(global_epoch)
            release_free_memory()

    def load_case(self, index: int) -> Any:
        return load_case(self.dataset.data[index], self.dataset.transform)

    def step(self, engine: Any, index: int) -> dict[str, Any]:
        engine.state.output = None  # frees the previous scan
        if index + 1 < len(self.dataset):
            self.loading.append(self.reader.submit(self.load_case, index + 1))
        try:
            return self.predict_case(self.loading.popleft())
        except Exception as error:
            release_frames(error)  # they hold the scan, and the error outlives its case
            return {**self.dataset.data[index], "error": error}

    def predict_case(self, loading: Future[Any]) -> dict[str, Any]:
        case = loading.result()
        with self.mode(self.network):
            return predict_mask(case, self.network, self.inferer, self.postprocessing)
