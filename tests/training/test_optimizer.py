"""Muon, against the singular value decomposition and against Adam."""

import pytest
import torch
from torch import nn

from vesselflow.training import Muon
from vesselflow.training.optimizer import orthogonalise


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e4])
def test_a_matrix_is_brought_near_its_orthogonal_factor(scale):
    matrix = torch.randn(16, 144, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1.5, 16)[:, None]
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ orthogonalise(scale * matrix).float() @ right.T
    assert torch.allclose(inner, torch.eye(16), atol=0.35)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_kernels_step_evenly_downhill_and_the_rest_as_with_adam(layout):
    steps = {}
    for kind in (Muon, torch.optim.Adam):
        torch.manual_seed(0)
        layer = nn.Conv2d(16, 16, 3).to(memory_format=layout)
        before = [part.detach().clone() for part in layer.parameters()]
        layer(torch.randn(4, 16, 12, 12)).square().mean().backward()
        gradient = layer.weight.grad.clone()
        kind(layer.parameters(), lr=0.01).step()
        steps[kind] = [old - new.detach() for old, new in zip(before, layer.parameters())]
    kernel, bias = steps[Muon]
    assert bias.equal(steps[torch.optim.Adam][1])
    assert torch.cosine_similarity(kernel.flatten(), gradient.flatten(), 0) > 0.9
    sizes = torch.linalg.svdvals(kernel.flatten(1))
    assert sizes.max() < 2 * sizes.min() and 0.0013 < kernel.square().mean().sqrt() < 0.0027
