"""TubeTK's vessel models: `.tre` files (MetaIO text) as tubes, and tubes as a mask."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vesselflow.errors import InputError

_MIN_RADIUS = 0.25  # Voxels, as are the steps of TubeTK's rule.
_STEP = 0.5
_BATCH_SAMPLES = 1 << 20
_SYNONYMS = {"Position": "Offset", "Origin": "Offset", "Orientation": "TransformMatrix", "Rotation": "TransformMatrix"}


@dataclass(frozen=True)
class Tube:
    """A centre line in world coordinates: `points` (N, 3) as x, y, z and `radii` (N,), both in millimetres."""

    points: np.ndarray
    radii: np.ndarray


@dataclass
class _Object:
    """One object of a scene, as the file spells it."""

    line: int
    header: dict[str, str] = field(default_factory=dict)
    rows: list[str] = field(default_factory=list)

    def numbers(self, key: str, default: ArrayLike) -> np.ndarray:
        return np.array(self.header[key].split() if key in self.header else default, float).reshape(np.shape(default))


def read_tubes(path: str | Path) -> list[Tube]:
    """The tubes of a `.tre` or `.tre.gz` file, with spacing and their own and their parents' transforms applied."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            objects = _split_objects(file.read())
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}); give a .tre or .tre.gz file.") from error
    by_id = {item.header["ID"]: item for item in objects if "ID" in item.header}
    tubes = []
    for item in objects:
        try:
            if int(item.header.get("NObjects", 0)) >= len(objects):
                raise ValueError(f"has {len(objects) - 1} of its {item.header['NObjects']} objects")
            if item.header["ObjectType"] == "Tube":
                tubes.append(_to_tube(item, by_id))
        except ValueError as error:
            raise InputError(f"{path}, object at line {item.line}: {error}; save it again from TubeTK.") from error
    if not tubes:
        raise InputError(f"{path}: holds no 'ObjectType = Tube'; give a TubeTK .tre file.")
    return tubes


def _split_objects(text: str) -> list[_Object]:
    objects: list[_Object] = []
    for number, line in enumerate(text.splitlines(), 1):
        key, equals, value = (part.strip() for part in line.partition("="))
        if key == "ObjectType":
            objects.append(_Object(number))
        if objects and equals:
            objects[-1].header[_SYNONYMS.get(key, key)] = value
        elif objects and key:
            objects[-1].rows.append(key)
    return objects


def _to_tube(item: _Object, by_id: dict[str, _Object]) -> Tube:
    if item.header.get("BinaryData", "False").lower() != "false":
        raise ValueError("its points are binary, not text")
    columns = item.header.get("PointDim", "").split()
    if not {"x", "y", "z", "r"} <= set(columns):
        raise ValueError("its PointDim does not name x, y, z and r")
    count = int(item.header.get("NPoints", 0))
    values = np.array(" ".join(item.rows).split(), float)
    if values.size != count * len(columns):
        raise ValueError(f"has {values.size} numbers, not {count} points of {len(columns)}")
    table = values.reshape(count, len(columns))[:, [columns.index(name) for name in "xyzr"]]
    spacing = item.numbers("ElementSpacing", np.ones(3))
    points, radii = table[:, :3] * spacing, table[:, 3] * spacing[0]
    for link in _lineage(item, by_id):
        # As in ITK: the matrix is stored by rows, and Offset already accounts for CenterOfRotation.
        matrix = link.numbers("TransformMatrix", np.eye(3))
        points = points @ matrix.T + link.numbers("Offset", np.zeros(3))
        radii = radii * np.cbrt(abs(np.linalg.det(matrix)))
    if not (np.isfinite(points).all() and np.isfinite(radii).all()):
        raise ValueError("a position or radius is not finite")
    return Tube(points, radii)


def _lineage(item: _Object, by_id: dict[str, _Object]) -> Iterator[_Object]:
    """The object, then its ancestors. A parent that is not in the file is the scene."""
    for _ in range(len(by_id) + 1):
        yield item
        parent = item.header.get("ParentID", "-1")
        if parent == "-1" or parent not in by_id:
            return
        item = by_id[parent]
    raise ValueError("its ParentID leads in a circle")


def total_length(tubes: Sequence[Tube]) -> float:
    """The summed length of the centre lines, in millimetres."""
    return float(sum(np.linalg.norm(np.diff(tube.points, axis=0), axis=1).sum() for tube in tubes))


def rasterise(
    tubes: Sequence[Tube],
    shape: Sequence[int],
    spacing: Sequence[float],
    *,
    origin: ArrayLike = (0, 0, 0),
    direction: ArrayLike = (1, 0, 0, 0, 1, 0, 0, 0, 1),
    exact: bool = False,
) -> np.ndarray:
    """A boolean mask of the tubes. `shape` and `spacing` are (z, y, x); `origin` and `direction` are ITK's, x first.

    TubeTK's own rule steps through each point's ellipsoid by half voxels and sets the voxel nearest to each step, which
    about doubles the volume of thin vessels. With `exact`, only voxels whose centres lie in a point's sphere are set.
    """
    world = np.concatenate([tube.points for tube in tubes]) - origin
    centres = np.linalg.solve(np.reshape(direction, (3, 3)), world.T).T[:, ::-1] / spacing
    radii = np.concatenate([tube.radii for tube in tubes])[:, None] / spacing
    if exact:
        centres, radii = centres[radii[:, 0] > 0], radii[radii[:, 0] > 0]
        first, step = np.ceil(centres - radii) - centres, 1.0
    else:
        radii = np.maximum(radii, _MIN_RADIUS)
        first, step = -radii, _STEP
    mask = np.zeros(shape, bool)
    for batch, lattice in _batches(((radii - first) // step).astype(int) + 1):
        offsets = first[batch, None] + step * lattice
        within = np.square(offsets / radii[batch, None]).sum(-1) <= 1
        # The centre itself is a step too: a lattice through the smallest ellipsoid has only corners, all outside it.
        samples = (centres[batch, None] + offsets)[within]
        voxels = np.floor((samples if exact else np.concatenate([samples, centres[batch]])) + 0.5).astype(int)
        mask[tuple(voxels[((voxels >= 0) & (voxels < shape)).all(1)].T)] = True
    return mask


def _batches(sizes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices of points whose lattices have the same size, with that lattice as (samples, 3)."""
    kinds, kind_of = np.unique(sizes, axis=0, return_inverse=True)
    for kind, size in enumerate(kinds):
        lattice = np.indices(size).reshape(3, -1).T
        members = np.flatnonzero(kind_of == kind)
        for batch in np.array_split(members, 1 + len(members) * len(lattice) // _BATCH_SAMPLES):
            yield batch, lattice
