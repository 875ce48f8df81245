"""Muon (Jordan et al. 2024) for the trunk's kernels, and Adam for the rest.

Muon takes this small network to a lower loss than Adam, and in fewer steps. PyTorch's own takes only matrices, and
always works in bfloat16: on a CPU without it, a step would take longer than the network.
"""

import torch
from torch import Tensor

from vesselflow.networks.precision import fast_dtype

MOMENTUM = 0.9
QUINTIC = (3.4445, -4.775, 2.0315)  # five rounds of it bring every singular value near one
ADAM_STEP = 0.2  # root mean square of Adam's update, which Muon's is given so that one learning rate serves both
NARROWEST = 16  # channels in and out: the stem and the heads have fewer


def orthogonalise(matrix: Tensor) -> Tensor:
    """Roughly U V^T of the singular value decomposition of a matrix with no more rows than columns."""
    a, b, c = QUINTIC
    x = (matrix / matrix.norm().clamp(min=1e-12)).to(fast_dtype(matrix.device))
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Adam):
    """Takes Adam's arguments."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None or kernel.ndim < 4 or min(kernel.shape[:2]) < NARROWEST:
                    continue
                if not (state := self.state[kernel]):  # Adam restores only a state that has a step
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
                ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).movedim(1, -1)
                update = orthogonalise(ahead.flatten(1)).view(ahead.shape).movedim(-1, 1)
                kernel.sub_(update, alpha=group["lr"] * ADAM_STEP * kernel[0].numel() ** 0.5)
                kernel.grad = None  # so that Adam passes over it
        super().step()
