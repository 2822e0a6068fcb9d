"""On a GPU: the recorded step against the plain one, and the masks against the CPU's."""

import copy

import pytest
import torch

import atriumseg
from atriumseg.app.demo import write_phantom
from atriumseg.network import AtriumNet
from atriumseg.support.workflow import load_config
from atriumseg.training.cuda_graph import WARM_UP_CALLS, CudaGraph
from atriumseg.training.optimiser import Muon

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_graph_replay_matches_eager_gradients():
    torch.manual_seed(0)
    network = AtriumNet(widths=[16] * 5).cuda().double()

    def backward(batch, network=network):
        network.zero_grad()
        images, labels = batch["segmenter"]
        loss = sum(
            (out - labels).square().mean() for out in network.predict_all_outputs(images).values()
        )
        loss.backward()
        return loss.detach()

    replay, optimiser = CudaGraph(backward, network.parameters()), Muon(network.parameters(), 0.05)
    for _ in range(WARM_UP_CALLS + 3):
        batch = {"segmenter": [torch.randn(2, n, 64, 64).cuda().double() for n in (5, 1)]}
        reference = copy.deepcopy(network)
        torch.testing.assert_close(replay(batch), backward(batch, reference))
        torch.testing.assert_close(
            *([p.grad for p in n.parameters()] for n in (network, reference))
        )
        torch.testing.assert_close(network.state_dict(), reference.state_dict())
        optimiser.step()


def test_batch_matches_cpu(labelled):
    def batch(device):
        settings = {"dataset_dir": labelled, "device": device, "strong": True, "spoil": True}
        return (
            load_config("train", settings).get_parsed_content("train::dataloader").sample_batch(500)
        )

    torch.testing.assert_close(
        batch("cuda"), batch("cpu"), atol=0.02, rtol=0.02, check_device=False
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_mask_matches_cpu(tmp_path, precision):
    path = write_phantom(tmp_path, 0)
    on_cpu = atriumseg.segment(path, device="cpu", precision="float32").mask
    on_gpu = atriumseg.segment(path, device="cuda", precision=precision).mask
    assert (on_cpu != on_gpu).sum() < 0.005 * on_cpu.sum()
