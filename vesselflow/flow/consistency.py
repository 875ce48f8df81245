"""The paper's three consistencies at given points. Each is a (B, N) score, highest where the flow fits."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from vesselflow.flow.fields import Flow, dot, read_axis, read_stem
from vesselflow.flow.sampling import sample
from vesselflow.flow.template import TubeTemplate

EASY_TURN = math.radians(70)


def profile(template: TubeTemplate, image: Tensor, at: Tensor, flow: Flow) -> tuple[Tensor, Tensor]:
    """Eq. 1: correlation and covariance of the image with a straight tube through each point."""
    arms, normals = torch.stack([flow.axis, -flow.axis], 1), flow.normals[:, None].expand(-1, 2, -1, -1, -1)
    return template.similarity(template(image, at, flow.radius, arms, normals))


def limbs(template: TubeTemplate, image: Tensor, at: Tensor, flow: Flow, *stems: Tensor) -> tuple[Tensor, Tensor]:
    """Correlation and covariance, (B, stems, 3, N), along b1, b2 and each given u, beyond where they overlap."""
    arms, normals = [], []
    for direction in stems:
        branches, across = flow.arms(direction)
        arms += [branches, direction[:, None]]
        normals += [across, flow.normals[:, None]]
    moments = template(image, at, flow.radius.detach(), torch.cat(arms, 1), torch.cat(normals, 1), skip=1.0)
    correlation, covariance = template.similarity(moments.flatten(0, 1)[:, None])
    return correlation.unflatten(0, (-1, len(stems), 3)), covariance.unflatten(0, (-1, len(stems), 3))


def bifurcation(template: TubeTemplate, image: Tensor, at: Tensor, flow: Flow) -> Tensor:
    """Eq. 3: the mean correlation along b1, b2 and the stem.

    It is the expectation over the two signs of u, and that is how the sign is learnt. Without the stem, both
    branches would settle on it.
    """
    forward, backward = limbs(template, image, at, flow, flow.axis, -flow.axis)[0].mean(2).unbind(1)
    # Any limb of a Y could pass for its stem; the true one is the limb from which the others turn least.
    sharpness = (flow.turns.abs() - EASY_TURN).clamp(min=0).sum(1)
    return torch.lerp(backward, forward, flow.stem[:, 0].sigmoid()) - 0.3 * sharpness


def continuity(
    fields: Tensor, shape: torch.Size, at: Tensor, flow: Flow, steps: Sequence[float], signed: float = 0.0
) -> Tensor:
    """Eq. 2: the mean cosine between u(p) and u at `steps` radii along the flow.

    `signed` is the share of the score that also asks for the same sign; the rest compares axes.
    """
    dims = at.shape[1]
    walk = at[:, :, None] + at.new_tensor(steps)[:, None] * (flow.axis * flow.radius).detach()[:, :, None]
    there = sample(fields, walk, shape).flatten(2)
    axis = read_axis(there, dims)
    cosine = dot(axis.view_as(walk), flow.axis[:, :, None])[:, 0]
    score = cosine.abs()
    if signed:  # the expected product of the two signs
        signs = (read_stem(there, axis) / 2).tanh().view_as(cosine) * (flow.stem / 2).tanh()
        score = torch.lerp(score, cosine * signs, signed)
    return score.mean(1)
