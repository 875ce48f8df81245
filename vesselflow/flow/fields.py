"""From the network's raw channels to the flow u, the radius r and the branches b1 and b2.

Tensors are (batch, components, points), with vector components in the order of the array's axes. Lengths are in
pixels of the working grid.

u and -u match a template alike, and a network that must choose between them trains unreliably. So it predicts:

- a symmetric matrix, whose main eigenvector is the vessel's axis and whose second spans the plane of a fork;
- a `lean` vector: its part along the axis points to the stem and gives u its sign, and its part across the axis
  says which branch turns further;
- the radius, and the fork's opening angle.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

RADIUS_RANGE = (0.5, 12.0)
MAX_TURN = math.radians(110)  # of a branch away from -u
EPS = 1e-6  # keeps the direction of a vanishing vector finite


def field_channels(spatial_dims: int) -> int:
    """The radius, the opening angle, the lean and the matrix."""
    return 2 + spatial_dims + spatial_dims * (spatial_dims + 1) // 2


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def unit(vector: Tensor) -> Tensor:
    return vector * (dot(vector, vector) + EPS**2).rsqrt()


def symmetric(entries: Tensor, dims: int) -> Tensor:
    """(B, d(d+1)/2, N) entries as a (B, d, d, N) matrix without trace, which holds no direction."""
    pairs = list(itertools.combinations_with_replacement(range(dims), 2))
    mean = sum(entries[:, pairs.index((i, i))] for i in range(dims)) / dims
    cells = {pair: entries[:, k] - mean if pair[0] == pair[1] else entries[:, k] for k, pair in enumerate(pairs)}
    rows = [cells[min(i, j), max(i, j)] for i in range(dims) for j in range(dims)]
    return torch.stack(rows, 1).unflatten(1, (dims, dims))


def main_axis(matrix: Tensor) -> Tensor:
    """The unit eigenvector, of either sign, of the greatest eigenvalue of traceless (B, d, d, N) matrices.

    Repeated squaring is much faster than `eigh` and has finite gradients where eigenvalues meet.
    """
    dims = matrix.shape[1]
    identity = torch.eye(dims, device=matrix.device)[..., None]
    # At unit norm this shift leaves a 2 x 2 matrix with rank one, and a 3 x 3 one with its main eigenvalue on top.
    matrix = unit(matrix.flatten(1, 2)).view_as(matrix) + (math.sqrt(0.5) if dims == 2 else 0.4) * identity
    for _ in range(4 * (dims - 2)):
        matrix = sum(
            (matrix[:, :, k, None] * matrix[:, None, k] for k in range(1, dims)), matrix[:, :, :1] * matrix[:, :1]
        )
    column, size = matrix[:, 0], matrix[:, 0, :1]
    for k in range(1, dims):  # every column is along the axis; the one with the greatest diagonal is not zero
        column = torch.where(matrix[:, k, k : k + 1] > size, matrix[:, k], column)
        size = torch.maximum(size, matrix[:, k, k : k + 1])
    return unit(column)


def _normals(axis: Tensor) -> Tensor:
    """(B, d - 1, d, N) unit vectors at right angles to the axis and to each other."""
    if axis.shape[1] == 2:
        return torch.stack([-axis[:, 1], axis[:, 0]], 1)[:, None]
    x, y, z = axis.unbind(1)  # Duff et al. 2017: no division by zero for any unit axis
    sign = torch.ones_like(z).copysign(z.detach())
    a = -1 / (sign + z)
    b = x * y * a
    return torch.stack([1 + sign * x * x * a, sign * b, -sign * x, b, sign + y * y * a, -y], 1).unflatten(1, (2, 3))


def read_axis(raw: Tensor, dims: int) -> Tensor:
    return main_axis(symmetric(raw[:, 2 + dims :], dims))


def read_stem(raw: Tensor, axis: Tensor) -> Tensor:
    """The log-odds that u is `axis` rather than its opposite."""
    return dot(raw[:, 2 : 2 + axis.shape[1]], axis)


@dataclass(frozen=True)
class Flow:
    """The fields at some points. `axis` has an arbitrary sign; `direction` and `branches` do not."""

    axis: Tensor  # (B, d, N)
    normals: Tensor  # (B, d - 1, d, N); the first lies in the plane of the fork
    radius: Tensor  # (B, 1, N)
    stem: Tensor  # (B, 1, N): log-odds that the stem lies along +axis
    turns: Tensor  # (B, 2, N): signed angles from -u to b1 and b2, towards the first normal

    @property
    def direction(self) -> Tensor:
        """u, which points along the stem and away from the fork."""
        return torch.where(self.stem >= 0, self.axis, -self.axis)

    def arms(self, direction: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The directions (B, 2, d, N) of b1 and b2 for a given u, and their normals (B, 2, d - 1, d, N)."""
        back = -(self.direction if direction is None else direction)[:, None]
        cos, sin, across = self.turns.cos()[:, :, None], self.turns.sin()[:, :, None], self.normals[:, :1]
        out_of_plane = self.normals[:, None, 1:].expand(-1, 2, -1, -1, -1)
        return cos * back + sin * across, torch.cat([(cos * across - sin * back)[:, :, None], out_of_plane], 2)

    @property
    def branches(self) -> Tensor:
        return self.arms()[0]


def read_flow(raw: Tensor, dims: int) -> Flow:
    """Decode (B, field_channels, N) raw values."""
    matrix = symmetric(raw[:, 2 + dims :], dims)
    axis = main_axis(matrix)
    normals = _normals(axis)
    if dims == 3:  # turn the normals about the axis, onto the second eigenvector
        image = [(matrix * normal[:, None]).sum(2) for normal in normals.unbind(1)]
        entries = torch.cat([dot(normals[:, i], image[j]) for i, j in ((0, 0), (0, 1), (1, 1))], 1)
        cos, sin = main_axis(symmetric(entries, 2)).split(1, 1)
        first, second = normals.unbind(1)
        normals = torch.stack([cos * first + sin * second, cos * second - sin * first], 1)
    low, high = RADIUS_RANGE
    side = dot(raw[:, 2 : 2 + dims], normals[:, 0])
    opening = raw[:, 1:2] - 2  # an untrained network starts with the fork nearly closed
    turns = MAX_TURN * torch.cat([(opening + side).sigmoid(), -(opening - side).sigmoid()], 1)
    return Flow(axis, normals, low * (high / low) ** raw[:, :1].sigmoid(), read_stem(raw, axis), turns)


def encode_flow(radius: Tensor, direction: Tensor, branches: Tensor, fork: Tensor) -> Tensor:
    """The (N, field_channels) raw values that `read_flow` decodes to the given fields.

    `radius` and the boolean `fork` are (N,), `direction` is (N, d) and `branches` (N, 2, d). Away from a fork
    the stem could be on either side, so the lean is zero there.
    """
    low, high = RADIUS_RANGE
    size = ((radius / low).log() / math.log(high / low)).logit(0.03)
    along = (branches * direction[:, None]).sum(2)
    turns = ((-along).clamp(-1, 1).acos() / MAX_TURN).logit(0.04)
    spread = branches[:, 0] - branches[:, 1]
    across = unit(spread - dot(spread, direction) * direction) * fork[:, None]
    lean = (2 * direction + (turns[:, :1] - turns[:, 1:]) / 2 * across) * fork[:, None]
    rows, columns = torch.triu_indices(direction.shape[1], direction.shape[1])
    matrix = 2 * direction[:, rows] * direction[:, columns] + 0.7 * across[:, rows] * across[:, columns]
    return torch.cat([size[:, None], turns.mean(1, keepdim=True) + 2, lean, matrix], 1)
