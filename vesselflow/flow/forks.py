"""The network's u, b1 and b2, corrected on the image where three limbs meet.

Which limb is the stem changes abruptly from one fork to the next, and a small network blurs that into directions
that lie between the limbs. Rays from the point find the limbs themselves.
"""

import math

import torch
from torch import Tensor

from vesselflow.flow.fields import Flow, dot, unit
from vesselflow.flow.sampling import sample

RAYS = {2: 60, 3: 200}
STATIONS = (1.3, 2.2, 3.1)  # along a ray, in lengths of the radius and a pixel
CONE = math.radians(24)  # half the angle that one limb fills
APART = math.radians(38)  # the least angle between two limbs
FAINTEST = 0.35  # limb, relative to the point itself
CHUNK = 1 << 12


def spread_rays(dims: int, device: torch.device) -> Tensor:
    """(rays, d) unit vectors, spread evenly: in 3D along Fibonacci's spiral."""
    steps = torch.arange(RAYS[dims], device=device) + 0.5
    if dims == 2:
        angle = 2 * math.pi * steps / len(steps)
        return torch.stack([angle.cos(), angle.sin()], 1)
    angle, height = math.pi * (1 + math.sqrt(5)) * steps, 1 - 2 * steps / len(steps)
    ring = (1 - height.square()).sqrt()
    return torch.stack([height, ring * angle.cos(), ring * angle.sin()], 1)


def _brightness(image: Tensor, at: Tensor, radius: Tensor, rays: Tensor) -> Tensor:
    """(N, rays): 1 where a ray stays as bright as its (d, N) origin, 0 where it runs through background."""
    reach = at.new_tensor(STATIONS)[:, None, None] * (radius[:, None] + 1)
    values = sample(image, (at[:, None, :, None] + rays.T[:, None, None] * reach)[None], image.shape[2:])[0, 0]
    values = (values.mean(0) + values.amin(0)) / 2  # a gap counts for more than noise does
    floor = values.kthvalue(len(rays) // 4, keepdim=True).values
    return ((values - floor) / (sample(image, at[None], image.shape[2:])[0].T - floor).clamp(min=1e-3)).clamp(0, 1.2)


def _limbs(brightness: Tensor, rays: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The three brightest limbs: directions (N, 3, d), and each one's brightness and breadth (N, 3)."""
    nearness = rays @ rays.T
    smoothing = (nearness - math.cos(CONE)).clamp(min=0)
    left, found = brightness, []
    for _ in range(3):
        cone = left * (nearness[(left @ smoothing * (left > 0)).argmax(1)] > math.cos(CONE))
        peak = cone.amax(1, keepdim=True)
        direction = unit((cone - 0.4 * peak).clamp(min=0) @ rays)
        found.append((direction, peak[:, 0], cone.sum(1)))
        left = left * (direction @ rays.T < math.cos(APART))
    directions, peaks, breadths = (torch.stack(parts, 1) for parts in zip(*found))
    return directions, peaks, breadths


def refine_forks(image: Tensor, at: Tensor, flow: Flow) -> Tensor:
    """(1, 3, d, N): u, b1 and b2 at (1, d, N) points on the vessels of a prepared (1, 1, *spatial) image."""
    dims, rays = at.shape[1], spread_rays(at.shape[1], at.device)
    result = torch.cat([flow.direction[:, None], flow.branches], 1)
    for start in range(0, at.shape[2], CHUNK):
        part = slice(start, start + CHUNK)
        limbs, peaks, breadths = _limbs(_brightness(image, at[0, :, part], flow.radius[0, 0, part], rays), rays)
        # The stem is the widest limb, and the one from which the others turn least.
        opposed = -dot(limbs.mT, limbs.sum(1)[..., None])[:, 0]
        order = (opposed + 2 * (breadths + 1e-6).log() / (dims - 1)).argsort(1, descending=True)
        limbs = limbs.take_along_dim(order[..., None], 1).permute(1, 2, 0)
        result[0, ..., part] = torch.where(peaks.amin(1) > FAINTEST, limbs, result[0, ..., part])
    return result
