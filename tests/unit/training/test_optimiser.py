"""Muon against a singular value decomposition, and its AdamW part against torch's."""

import copy

import pytest
import torch
from torch import nn

from atriumseg.training.optimiser import KERNEL_RATE, Muon, orthogonalise_matrices


def run_steps(network, optimiser, count):
    for step in range(count):
        optimiser.zero_grad()
        network(torch.arange(200.0).reshape(2, 4, 5, 5).add(step).sin()).square().sum().backward()
        optimiser.step()
    return network.state_dict()


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalisation_keeps_singular_vectors_and_normalises_values(shape):
    torch.manual_seed(0)
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    others = [1e6 * torch.randn(8, 90), torch.randn(3, 5)]
    core = u.T @ orthogonalise_matrices([*others, u * torch.logspace(1, 3, 8) @ v])[-1] @ v.T
    assert 0.65 < core.diag().min() <= core.diag().max() < 1.25
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)


def test_kernel_step_descends_with_constant_norm():
    torch.manual_seed(0)
    gradient = torch.randn(8, 4, 3, 3)
    for scale in (1e-4, 1e3):
        kernel = nn.Parameter(torch.zeros(8, 4, 3, 3).to(memory_format=torch.channels_last))
        kernel.grad = scale * gradient
        Muon([kernel], 0).step()
        assert kernel.detach().std() == pytest.approx(0.2 * KERNEL_RATE * 1e-3, rel=0.2)
        assert torch.cosine_similarity(kernel.flatten(), gradient.flatten(), 0) < -0.9


@pytest.mark.parametrize("loaded", [False, True])
def test_muon_equals_adamw_when_disabled_or_given_adamw_state(loaded):
    torch.manual_seed(0)
    reference = nn.Conv2d(4, 8, 3)
    adamw = torch.optim.AdamW(reference.parameters(), weight_decay=0.1, fused=True)
    run_steps(reference, adamw, 2 * loaded)
    actual = copy.deepcopy(reference)
    muon = Muon(actual.parameters(), 0.1, orthogonal=loaded)
    if loaded:
        muon.load_state_dict(copy.deepcopy(adamw.state_dict()))
    torch.testing.assert_close(run_steps(actual, muon, 3), run_steps(reference, adamw, 3))
