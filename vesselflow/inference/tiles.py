"""Where to cut an image into overlapping tiles."""

import itertools
import math
from collections.abc import Iterator, Sequence

Box = tuple[slice, ...]


def _cuts(size: int, halo: int, multiple: int) -> dict[int, int]:
    """For each tile length worth having along an axis, the length that such tiles cover together."""
    covered = {size: size}
    for count in itertools.count(2):
        step = multiple * math.ceil((size - 2 * halo) / count / multiple)
        if step < max(multiple, halo // 2) or step + 2 * halo >= size:
            break
        covered.setdefault(step + 2 * halo, size + 2 * halo * (count - 1))
        if step == multiple:
            break
    return covered


def _spans(size: int, side: int, halo: int) -> Iterator[tuple[slice, slice]]:
    for start in range(0, size - 2 * halo, side - 2 * halo) if side < size else [0]:
        stop = min(start + side, size)
        yield slice(start, stop), slice(start + halo * (start > 0), stop - halo * (stop < size))


def plan_tiles(shape: Sequence[int], halo: int, multiple: int, pixels: int) -> Iterator[tuple[Box, Box]]:
    """Each tile, and the core of it that is kept. The cores cover the image once; both start at multiples.

    The tiles are of one size, the one within `pixels` that computes least twice.
    """
    cuts = [_cuts(size, halo, multiple) for size in shape]

    def cost(sides: Sequence[int]) -> tuple[int, int]:
        return max(pixels, math.prod(sides)), math.prod(cut[side] for cut, side in zip(cuts, sides))

    sides = shape if math.prod(shape) <= pixels else min(itertools.product(*cuts), key=cost)
    for spans in itertools.product(*(_spans(size, side, halo) for size, side in zip(shape, sides))):
        tile, kept = zip(*spans)
        yield tile, kept
